// How a team of the persistent kernel stores its sums: strip by strip, or where it can in whole
// lines of the cache.
#pragma once

#include "kernels/tile/persistent_multiply.cuh"

namespace spmm::tile {

// Synchronises the two warps of a strip.
__device__ inline void meet(int strip) {
  asm volatile("bar.sync %0, 64;" ::"r"(strip + 1) : "memory");
}

__device__ inline bool meet_or(int strip, bool mine) {
  int any;
  asm volatile(
      "{ .reg .pred p; setp.ne.s32 p, %2, 0; bar.red.or.pred p, %1, 64, p; selp.s32 %0, 1, 0, p; }"
      : "=r"(any)
      : "r"(strip + 1), "r"(int{mine})
      : "memory");
  return __any_sync(kAllLanes, any);  // so that the compiler knows it is the same in every lane
}

__device__ inline void meet_team(int team) {
  asm volatile("bar.sync %0, 128;" ::"r"(kStrips + team + 1) : "memory");
}

template <typename F>
__device__ void store_strip(const Job& job, const TeamSums<F>& sums, bool is_idle, int row,
                            int strip, int warp, uint32_t staging) {
  constexpr int kBlocks = F::kRows / kBlock;
  const bool inexact = F::kSplits && meet_or(warp / 2, any_not_finite(sums.at));
  const auto stage = [&](int block) {
    meet(warp / 2);
#pragma unroll
    for (int each = 0; each < kBlocks; ++each) {
      if (each == block) sums.stage(each, warp % 2, job.stores_columns, staging);
    }
    meet(warp / 2);
  };
  if (!F::kSplits && is_plain_interior(job, row + F::kRows, strip)) {
    store_plain_blocks<typename F::T, 2, kBlocks>(job, row, strip, staging, stage);
  } else {
    store_blocks<typename F::T, 2>(job, kBlocks, inexact, is_idle, row, strip, staging, stage);
  }
}

// A strip of halves is only half a line of the cache wide. So the team's staging takes 64 rows of
// both strips at a time, already rounded, as 64 lines of 128 bytes.
template <typename F>
__device__ void store_squares(const Job& job, const TeamSums<F>& sums, int row, int2 strips,
                              int warp, uint32_t staging) {
  using T = typename F::T;
  constexpr int kSide = 2 * kBlock;
  constexpr int kPasses = 4;
  const auto place = [&](int line, int vector) {
    return staging + line * kSide * sizeof(T) + (vector ^ line % 8) * kVectorBytes;
  };
  const int lane = fresh_thread_index() % kWarp;
  const bool by_columns = job.stores_columns;
  const int side = warp % 4;
  const int line = side * kQuarter + lane / 8;  // of this lane's first vector on the way out
  const int vector = lane % 8;
  const int column = by_columns ? line : vector * 8;
  const int64_t line_stride = job.result.line_stride;
  T* target =
      static_cast<T*>(job.p.out) + (row + (by_columns ? vector * 8 : line)) * job.p.out_row_stride +
      ((column < kBlock ? strips.x : strips.y) * kBlock + column % kBlock) * job.p.out_col_stride;

  meet_team(warp / 4);
#pragma unroll
  for (int square = 0; square < F::kRows / kSide; ++square) {
#pragma unroll
    for (int i = 0; i < kSide / kQuarter; ++i) {
      Pack<float, 8> eight;
#pragma unroll
      for (int j = 0; j < 8; ++j) eight.at[j] = sums.at[square * kSide / 2 + i * 8 + j];
      const uint4 halves = same_bits<uint4>(narrow<T>(eight));
      if (by_columns) {
        store_matrices<false>(place(side * kQuarter + lane % 16, 2 * i + lane / 16), halves);
      } else {
        store_matrices<true>(
            place(i * kQuarter + lane / 16 * 8 + lane % 8, 2 * side + lane / 8 % 2), halves);
      }
    }
    meet_team(warp / 4);
    uint4 vectors[kPasses];
#pragma unroll
    for (int i = 0; i < kPasses; ++i) vectors[i] = load_shared<uint4>(place(line + 4 * i, vector));
    meet_team(warp / 4);
#pragma unroll
    for (int i = 0; i < kPasses; ++i) store_streaming(target + 4 * i * line_stride, vectors[i]);
    target += kSide * job.p.out_row_stride;
  }
}

template <typename F>
__device__ void store_sums(const Job& job, const TeamSums<F>& sums, bool is_idle, Region region,
                           int warp, Buffers buffers) {
  const int row = region.row_block * F::kRows;
  if constexpr (sizeof(typename F::T) == 2 && F::kRows > kBlock) {
    const int first = warp / 4 * 2;
    const int2 strips{job.strip(region.group, first), job.strip(region.group, first + 1)};
    if (is_plain_interior(job, row + F::kRows, max(strips.x, strips.y))) {
      return store_squares(job, sums, row, strips, warp, buffers.staging(first));
    }
  }
  store_strip(job, sums, is_idle, row, job.strip(region.group, warp / 2), warp,
              buffers.staging(warp / 2));
}

}  // namespace spmm::tile
