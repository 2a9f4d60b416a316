// The shapes and costs of the two kernels that multiply absent entries as zeros. Pure host code.
#pragma once

#include "kernels/common/gpu.h"
#include "kernels/csr/choice.h"
#include "kernels/tile/problem.h"

namespace spmm::csr {

// What kTensor or kExpand needs and the problem lacks, or null if the kernel can run it.
const char* dense_obstacle(const Problem& problem, Kernel kernel, int generation);

// Needs a problem without an obstacle.
DenseShape dense_shape(const Problem& problem, Kernel kernel, const Gpu& gpu, int generation,
                       const Overrides& overrides = {});

// Whether b must first be copied into aligned rows.
bool dense_repacks(const Problem& problem, Kernel kernel);

// cuBLAS is several times slower on a sum that is no multiple of eight, so b gets rows of zeros.
inline int64_t blas_inner(const Problem& p) {
  return element_bytes(p.dtype) == 2 ? round_up(p.inner, 8) : p.inner;
}

// The floats in a row of the sums.
inline int64_t sums_pitch(const Problem& p) { return round_up(p.width, 8); }

// The product of so many expanded rows of float32, without its addresses.
tile::Problem split_problem(const Problem& problem, int64_t rows);

}  // namespace spmm::csr
