#pragma once

#include <cstdint>

namespace spmm::spgemm {

// Gives true in the block that calls last, which then sees what the others wrote. All threads of
// every block must call this, and `done` must start at zero.
__device__ inline bool is_last_block(uint32_t* done) {
  __threadfence();
  __syncthreads();
  const bool last = threadIdx.x == 0 && atomicAdd(done, 1) == gridDim.x * gridDim.y - 1;
  const bool seen = __syncthreads_or(last);
  __threadfence();
  return seen;
}

}  // namespace spmm::spgemm
