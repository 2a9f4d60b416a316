// A BSR matrix as the tensor cores take it, and the rule that sends a product there.
#pragma once

#include "kernels/csr/problem.h"
#include "kernels/layouts/jobs.h"

namespace spmm::layouts {

constexpr int kSlice = 16;          // the columns of a block that one instruction sums over
constexpr int kPanelColumns = 128;  // of b, for a thread block

struct Bsr {
  Pointers blocks;
  Indices col;
  const void* values;  // blocks x height x width, contiguous and 16-byte aligned
  int64_t height;
  int64_t width;
};

// The rows of the result that a thread block of the BSR kernel takes: 16, 32 or 64. It is 0 where
// the matrix is to be converted to CSR. `generation` is that of tile/choice.h, or 0 for the CPU.
int strip_rows(const csr::Problem& problem, int64_t height, int64_t width, int generation);

}  // namespace spmm::layouts
