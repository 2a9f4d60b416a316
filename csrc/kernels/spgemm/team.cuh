// A team is 2^level adjacent warps of a block that work on one row, with their share of its shared
// memory.
#pragma once

#include "kernels/common/reduction.cuh"
#include "kernels/spgemm/job.cuh"

namespace spmm::spgemm {

__device__ inline uint32_t lanes_below() { return (1u << lane_index()) - 1; }
__device__ inline uint32_t lanes_up_to() { return 2 * lanes_below() + 1; }

// The sum over this lane and those below it.
__device__ inline uint32_t warp_scan(uint32_t value) {
#pragma unroll
  for (int step = 1; step < kWarp; step *= 2) {
    // The shuffle's own predicate tells which lanes add.
    asm volatile(
        "{.reg .pred p; .reg .b32 other; shfl.sync.up.b32 other|p, %0, %1, 0, -1;"
        "@p add.u32 %0, %0, other;}"
        : "+r"(value)
        : "r"(step));
  }
  return value;
}

struct Share {
  uint32_t before;
  uint32_t total;
};

class Team {
 public:
  // The team's memory holds 32 bytes a warp to exchange, then the staged rows of b, then the table.
  __device__ Team(int level, int value_bytes, const Limits& limits) : level_(level) {
    extern __shared__ uint4 shared[];
    const int first_warp = threadIdx.x / kWarp >> level << level;
    memory_ = reinterpret_cast<char*>(shared) + first_warp * limits.warp_bytes;
    table_ = memory_ + (staging_bytes(value_bytes) << level);
  }

  __device__ int level() const { return level_; }
  __device__ int warps() const { return 1 << level_; }
  __device__ int threads() const { return kWarp << level_; }
  __device__ int rank() const { return threadIdx.x & (threads() - 1); }
  __device__ int warp() const { return rank() / kWarp; }

  __device__ char* staging() const { return memory_ + (32 << level_); }
  __device__ char* table() const { return table_; }

  // A team's barrier is that of its first pair of warps, which no other team has at the time.
  __device__ void sync() const {
    __syncwarp();
    if (level_ == 0) return;
    const int name = (threadIdx.x - rank()) / (2 * kWarp);
    asm volatile("bar.sync %0, %1;" ::"r"(name), "r"(threads()) : "memory");
  }

  // Adds up a number from each warp. There must be a sync between two uses of one `slot`, 0 or 1.
  __device__ Share share(uint32_t of_warp, int slot = 0) const {
    if (level_ == 0) {
      __syncwarp();
      return {0, of_warp};
    }
    uint32_t* sums = reinterpret_cast<uint32_t*>(memory_) + slot * warps();
    if (lane_index() == 0) sums[warp()] = of_warp;
    sync();
    const uint32_t sum = lane_index() < warps() ? sums[lane_index()] : 0;
    return {warp_sum(lane_index() < warp() ? sum : 0), warp_sum(sum)};
  }

  // Takes the next `count` tickets, and gives the first. Afterwards no thread still uses the memory
  // for the last row.
  __device__ uint32_t take(Counter& counter, uint32_t count) const {
    const uint32_t ticket = rank() == 0 ? atomicAdd(&counter.value, count) : 0;
    if (level_ == 0) {
      __syncwarp();
      return __shfl_sync(kAllLanes, ticket, 0);
    }
    uint32_t* posted = reinterpret_cast<uint32_t*>(memory_) + 2 * warps();
    if (rank() == 0) *posted = ticket;
    sync();
    const uint32_t seen = *posted;
    sync();
    return seen;
  }

  // Sets `count` items to `value`. `count` must be a multiple of 4.
  template <typename Item>
  __device__ void fill(Item* items, uint32_t count, Item value) const {
    using Items = Pack<Item, kVector<Item>>;
#pragma unroll 1
    for (uint32_t i = rank(); i < count / kVector<Item>; i += threads()) {
      reinterpret_cast<Items*>(items)[i] = Items::filled(value);
    }
  }

  // Writes `item(i)` to `to[i]` for each i below `count`.
  template <typename Item, typename MakeItem>
  __device__ void write(Item* to, uint32_t count, MakeItem&& item) const {
#pragma unroll 1
    for (uint32_t i = warp() * 4 * kWarp + lane_index(); i < count; i += 4 * threads()) {
#pragma unroll
      for (uint32_t u = 0; u < 4 * kWarp; u += kWarp) {
        if (i + u < count) store_streaming(to + i + u, static_cast<Item>(item(i + u)));
      }
    }
  }

  // This warp's stretch of `count` items, which starts on a multiple of 128.
  __device__ uint2 stretch(uint32_t count) const {
    const uint32_t each = ((count + (128 << level_) - 1) >> (7 + level_)) << 7;
    return {min(count, warp() * each), min(count, (warp() + 1) * each)};
  }

 private:
  int level_;
  char* memory_;
  char* table_;
};

}  // namespace spmm::spgemm
