#pragma once

#include "kernels/spgemm/job.cuh"

namespace spmm::spgemm {

constexpr int kNoLevel = -1;

// Puts each thread's row on the list of its level. A block's rows stay near each other, as they
// tend to read the same rows of b. All threads of the block must call this, exactly once.
__device__ inline void enlist(const Job& job, Phase phase, int level, uint32_t row) {
  __shared__ uint32_t places[kLevels];
  if (threadIdx.x < kLevels) places[threadIdx.x] = 0;
  __syncthreads();
  const uint32_t place = level == kNoLevel ? 0 : atomicAdd(&places[level], 1);
  __syncthreads();
  if (threadIdx.x < kLevels && places[threadIdx.x] != 0) {
    places[threadIdx.x] = atomicAdd(&job.queues(phase).listed[threadIdx.x], places[threadIdx.x]);
  }
  __syncthreads();
  if (level != kNoLevel) job.listed(level, places[level] + place) = row;
}

}  // namespace spmm::spgemm
