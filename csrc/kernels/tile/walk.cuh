// Goes through the live steps of a group. A whole warp walks together, 32 steps to a load.
#pragma once

#include "kernels/common/numeric.cuh"
#include "kernels/tile/problem.h"

namespace spmm::tile {

constexpr uint32_t kAllStrips = ~0u;

__device__ inline uint32_t strip_bits(int strip) { return 15u << 4 * strip; }

__device__ inline uint32_t live_word(const Problem& p, int group, int step) {
  if (step >= p.steps() || group >= p.groups()) return 0;
  if (p.live != nullptr) return load_global<uint32_t>(p.live + int64_t{group} * p.steps() + step);
  return ~shift_left(kAllStrips, 4 * min(p.strips() - group * kStrips, kStrips));
}

class Walk {
 public:
  // Moves to the next step at which `wanted(step)` holds, if there is one.
  template <typename Wanted>
  __device__ bool next(const Problem& p, Wanted&& wanted) {
    ahead_ &= ahead_ - 1;
    while (ahead_ == 0) {
      if (first_ + kWarp >= p.steps()) return false;
      first_ += kWarp;
      ahead_ = __ballot_sync(kAllLanes, wanted(first_ + static_cast<int>(threadIdx.x % kWarp)));
    }
    return true;
  }

  // The lane that called `wanted` for the current step.
  __device__ int lane() const { return __ffs(ahead_) - 1; }

  __device__ int step() const { return first_ + lane(); }

 private:
  int first_ = -kWarp;
  unsigned ahead_ = 0;  // this step and the later ones among the 32
};

// Where a block starts in an operand.
struct Corner {
  int k;
  int outer;
};

// Where a strip's block at `step` starts in `a`. That block has `ordinal` live ones before it in
// its strip.
__device__ inline Corner a_corner(const Problem& p, int strip, int step, int ordinal) {
  if (p.strip_starts == nullptr) return {step * kBlock, strip * kBlock};
  const unsigned start = p.strip_starts[min(strip, p.strips() - 1)];
  return {0, static_cast<int>(min(start + ordinal, p.packed_columns / kBlock)) * kBlock};
}

}  // namespace spmm::tile
