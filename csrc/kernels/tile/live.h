// Makes the words that say which parts of `a` are live; problem.h has their format.
#pragma once

#include <cuda_runtime_api.h>

#include "kernels/tile/problem.h"

namespace spmm::tile {

// A bool for each tile of `a`: ceil(inner / tile) x ceil(width / tile). Strides count elements.
struct Mask {
  bool* data;
  int64_t row_stride;
  int64_t col_stride;
  int tile;  // 16, 32 or 64
};

// These read only the dtype, `inner`, `width` and `a` of a problem, which must not be empty. `live`
// has groups() * steps() words.

// Fills `live` from the values of `a`. A quarter of a block is live unless all of it is +0 or -0.
void scan(const Problem& problem, uint32_t* live, cudaStream_t stream);

// Rewrites the words for another order of the strips, which goes to `order`: kStrips numbers for
// each group. A strip stays within its `window` of groups.
void regroup(const Problem& problem, int window, uint32_t* live, int32_t* order,
             cudaStream_t stream);

void mask_to_live(const Problem& problem, const Mask& mask, uint32_t* live, cudaStream_t stream);
void live_to_mask(const Problem& problem, const uint32_t* live, const Mask& mask,
                  cudaStream_t stream);

}  // namespace spmm::tile
