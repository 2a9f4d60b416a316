// How a warp reads the layout of view.h into operands of the sparse tensor cores.
#pragma once

#include "kernels/common/async_copy.cuh"
#include "kernels/common/numeric.cuh"
#include "kernels/prepared/two_of_four/view.h"

namespace spmm::prepared {

// Of a tile's main values; and the most that its remainder can have, whatever the masks say.
constexpr int kMainBytes = 2 * TwoOfFour::kMainValues;

// The picks that say: the last two of every four.
constexpr uint32_t kLastTwo = 0xeeeeeeee;

// The eights of a tile's remainder.
struct Eights {
  int first;
  int count;

  __device__ Eights(int begin, int end)
      : first(begin), count(min(max(end - begin, 0), kMainBytes / kVectorBytes)) {}
};

// A lane's way through a tile's remainder, which lies in shared memory.
class Remainder {
 public:
  // `skipped` counts the values before the first that the mask's lowest bits stand for.
  __device__ Remainder(uint32_t address, int skipped, uint32_t mask)
      : address_(address + 2 * skipped), mask_(mask) {}

  // The last two columns of its next four fours.
  __device__ uint4 next() {
    uint32_t pairs[4];
#pragma unroll
    for (uint32_t& pair : pairs) {
      const uint32_t first = take();
      pair = __byte_perm(first, take(), 0x5410);
    }
    return {pairs[0], pairs[1], pairs[2], pairs[3]};
  }

 private:
  // The next address goes to another register, or it would wait for the load to read this one.
  __device__ uint32_t take() {
    const uint32_t held = pinned(static_cast<int>(mask_ & 1U << place_));
    uint32_t value = 0;
    asm volatile("{ .reg .pred held; setp.ne.u32 held, %2, 0; @held ld.shared.u16 %0, [%1]; }"
                 : "+r"(value)
                 : "r"(address_), "r"(held)
                 : "memory");
    address_ += place_ == 0 ? 2 * held : held >> (place_ - 1);
    ++place_;
    return value;
  }

  uint32_t address_;
  uint32_t mask_;
  int place_ = 0;
};

// A lane's share of a tile, straight from global memory.
struct Fragments {
  uint4 main[2][2];  // by half of the rows, then of the columns
  uint32_t picks[2];
  uint32_t mask;

  // `values` and `words` point at this lane's first.
  __device__ Fragments(const uint4* values, const uint32_t* words, bool has_mask) {
#pragma unroll
    for (int i = 0; i < 4; ++i) main[i / 2][i % 2] = load_streaming<uint4>(values + i * kWarp);
    picks[0] = load_streaming<uint32_t>(words);
    picks[1] = load_streaming<uint32_t>(words + kWarp);
    mask = has_mask ? load_streaming<uint32_t>(words + 2 * kWarp) : 0;
  }

  // Every lane of the warp must call this.
  __device__ Remainder remainder(uint32_t address) const {
    return {address, sum_of_earlier_lanes(__popc(mask)), mask};
  }
};

// A warp starts to copy a tile's remainder to that address.
__device__ inline void copy_remainder(const TwoOfFour& layout, Eights eights, uint32_t address) {
#pragma unroll 1
  for (int eight = lane_index(); eight < eights.count; eight += kWarp) {
    copy_vector_async(address + eight * kVectorBytes, layout.remainder_at(eights.first + eight),
                      true);
  }
}

}  // namespace spmm::prepared
