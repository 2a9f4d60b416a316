#pragma once

#include <cuda_runtime_api.h>

#include "kernels/fused/choice.h"

namespace spmm::fused {

// With three planes, a sum that is not finite must be made again by FMA; see tile/split.cuh.
void run(const Problem& problem, const Choice& choice, const void* x, float* sums,
         cudaStream_t stream);

}  // namespace spmm::fused
