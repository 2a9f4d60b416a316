// The persistent kernel's plan, its shared memory, and the order of the stages in its ring.
//
// A stage holds a slab of w and the blocks of `a` that are live at its step. A step with more live
// blocks than a stage has room for takes two stages, one for each half of the teams.
#pragma once

#include "kernels/common/tensor_copy.cuh"
#include "kernels/tile/store.cuh"
#include "kernels/tile/walk.cuh"

namespace spmm::tile {

// A team is four warps that multiply two strips together.
constexpr int kTeams = kStrips / 2;
constexpr int kCopiers = 4;  // warps that fill the ring; an estimate
constexpr int kPersistentThreads = (4 * kTeams + kCopiers) * kWarp;
constexpr int kRingBytes = 192 << 10;  // the kernel then fills nearly all shared memory of sm_90

// Barriers go round a ring of their own. A copier waits for stages that other copiers filled; with
// this many, and one of these depths, it can be neither a turn early nor a turn late.
constexpr int kBarrierRing = 16;
constexpr int kDepths[] = {12, 8, 6, 4};

constexpr int kBarriers = (2 + kTeams) * kBarrierRing;
constexpr int kPersistentBytes = kRingBytes + kStrips * kStagingBytes + kBarriers * Barrier::kBytes;

// The part of the result that a thread block computes at one time.
struct Region {
  int row_block;
  int group;
};

// From region to region, groups vary fastest: w is then read from device memory once, and the live
// blocks stay in L2.
struct Plan {
  CUtensorMap w;  // not set where slabs are converted
  CUtensorMap a;
  unsigned cluster;  // 1 or 2 thread blocks, which take neighbouring row blocks and share `a`
  unsigned depth;    // stages in the ring
  int room;          // blocks of `a` that a stage can hold: half of the strips, or all
  int stage_bytes;
  unsigned groups;
  unsigned regions;

  __device__ Region region(unsigned index) const {
    const unsigned together = index >> (cluster - 1);
    return {static_cast<int>(together / groups * cluster + (index & (cluster - 1))),
            static_cast<int>(together % groups)};
  }
};

// What one instance of the kernel is made for.
template <typename Element, Math kItsMath, int kItsRows, bool kItsWAlongK>
struct Form {
  using T = Element;
  static constexpr bool kSplits = kItsMath == Math::kSplit;
  static constexpr int kRows = kItsRows;
  static constexpr bool kConverts = converts_slabs(sizeof(T), kItsMath, kItsWAlongK);
  static constexpr bool kSlabAlongK = kItsWAlongK || kConverts;
  static constexpr bool kMayPair = !kConverts && kRows > kBlock;
  // A light instance uses so few registers that the scan's blocks fit beside it, so it can start
  // while the scan still runs.
  static constexpr bool kIsLight = !kConverts && kRows == kBlock;
  // In any other instance each thread starts with 96 registers, and the copiers hand some of theirs
  // to the teams.
  static constexpr int kCopierRegisters = sizeof(T) == 4 && !kConverts ? 32 : 64;
  static constexpr int kTeamRegisters = 96 + (96 - kCopierRegisters) / kTeams;

  // A slab is one plane of blocks, or one for each term.
  using Stored = std::conditional_t<kSplits, __nv_bfloat16, T>;
  static constexpr int kPlaneBytes = kRows / kBlock * kBlockBytes<Stored>;
  static constexpr int kSlabBytes = (kSplits ? 3 : 1) * kPlaneBytes;
};

// Stages are numbered in the order in which a thread block uses them.
struct Buffers {
  uint32_t base;

  __device__ uint32_t stage(const Plan& plan, int slot) const {
    return base + slot * plan.stage_bytes;
  }
  __device__ uint32_t staging(int strip) const { return base + kRingBytes + strip * kStagingBytes; }

  // Every multiplying warp of the cluster leaves every stage, or its copier does so for it.
  __device__ Barrier left(unsigned number) const { return barrier(0, number); }
  __device__ Barrier full(unsigned number) const { return barrier(1, number); }
  // A team that skips whole turns of the ring cannot tell them apart by parity. Its ticket says
  // that the barriers are in the turn that it wants.
  __device__ Barrier ticket(int team, unsigned number) const { return barrier(2 + team, number); }

  __device__ static int parity(unsigned number) { return number / kBarrierRing % 2; }

  __device__ Barrier barrier(int kind, unsigned number) const {
    return Barrier{staging(kStrips)}[kind * kBarrierRing + number % kBarrierRing];
  }
};

__device__ inline uint32_t team_bits(int team) { return 255u << 8 * team; }

// The lowest bit of each strip that is live.
__device__ inline uint32_t live_strips(uint32_t word) {
  word |= word >> 2;
  return (word | word >> 1) & 0x11111111u;
}

// Where a strip's block lies in a stage.
__device__ inline int block_place(uint32_t stage_word, int strip) {
  return __popc(live_strips(stage_word) & ~(kAllStrips << 4 * strip));
}

// Counts a thread block's stages. A number is kept under 256 by taking off whole turns of both
// rings.
class StageCounter {
 public:
  // The stages of one step.
  struct Step {
    uint32_t word;
    unsigned number;  // of the first
    bool is_split;

    __device__ uint32_t stage_word(int part) const {
      return is_split ? word & 0xffffu << 16 * part : part == 0 ? word : 0;
    }
  };

  // A whole warp calls this, with a word from each of 32 steps.
  __device__ Step count(const Plan& plan, uint32_t word) {
    const bool is_split = __popc(live_strips(word)) > plan.room;
    const unsigned first = __ballot_sync(kAllLanes, word != 0);
    const unsigned second = __ballot_sync(kAllLanes, is_split);
    const unsigned before = ~(kAllLanes << threadIdx.x % kWarp);
    const Step step{word, count_ + __popc(first & before) + __popc(second & before), is_split};
    count_ += __popc(first) + __popc(second);
    if (count_ >= 2 * kPeriod) count_ -= kPeriod;
    return step;
  }

 private:
  static constexpr unsigned kPeriod = 96;

  unsigned count_ = 0;
};

constexpr unsigned kNoKey = ~0u;

// Each lane may bring a key that differs from all others. A whole warp calls `body` with each,
// smallest first. The keys arrive in uniform registers, and the next is found while `body` runs.
template <typename Body>
__device__ void for_keys(unsigned key, Body&& body) {
  for (unsigned least = __reduce_min_sync(kAllLanes, key); least != kNoKey;) {
    const unsigned current = least;
    least = __reduce_min_sync(kAllLanes, key > current ? key : kNoKey);
    body(current);
  }
}

}  // namespace spmm::tile
