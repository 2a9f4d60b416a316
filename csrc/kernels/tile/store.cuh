// Turns a strip's sums into output. Each block passes through 4 KiB of shared memory, so
// that it leaves in whole vectors whether the result is row- or column-major.
#pragma once

#include "kernels/common/activation.cuh"
#include "kernels/tile/fragments.cuh"
#include "kernels/tile/kernels.h"

namespace spmm::tile {

constexpr int kStagingBytes = kBlockBytes<float>;

// How kWarps warps share a staged block: a vector to a thread, in passes over its lines.
template <typename T, int kWarps>
struct BlockShare {
  static constexpr int N = kVector<T>;
  static constexpr int kAcross = kBlock / N;
  static constexpr int kLinesAtOnce = kWarps * kWarp / kAcross;
  static constexpr int kPasses = kBlock / kLinesAtOnce;

  uint32_t staged;
  int line;  // `line` and `element` count from the start of the result
  int element;

  __device__ BlockShare(const Job& job, int row, int strip, uint32_t staging) {
    const int thread = fresh_thread_index() % (kWarps * kWarp);
    staged = staging + block_offset<float>(thread / kAcross, thread % kAcross * N);
    line = (job.stores_columns ? strip * kBlock : row) + thread / kAcross;
    element = (job.stores_columns ? row : strip * kBlock) + thread % kAcross * N;
  }

  __device__ T* target(const Job& job) const {
    return static_cast<T*>(job.p.out) + line * job.result.line_stride +
           element * job.result.element_stride;
  }

  __device__ Pack<float, N> load(int pass) const {
    const int lines = pass * kLinesAtOnce;
    const uint32_t first =
        (staged ^ block_offset<float>(lines % 8, 0)) + lines / 8 * 8 * kBlock * 4;
    Pack<uint4, N / 4> fours;
#pragma unroll
    for (int i = 0; i < N / 4; ++i) fours.at[i] = load_shared<uint4>(first ^ i * kVectorBytes);
    return same_bits<Pack<float, N>>(fours);
  }
};

template <typename T, int kWarps>
__device__ inline void store_block(const Job& job, int row, int strip, uint32_t staging) {
  using Share = BlockShare<T, kWarps>;
  constexpr int N = Share::N;
  constexpr int kLinesAtOnce = Share::kLinesAtOnce;
  const Problem& p = job.p;
  const Result& out = job.result;
  const Share share(job, row, strip, staging);
  const int element = share.element;
  int line = share.line;
  T* target = share.target(job);
  const bool in_vectors = out.aligned && element + N <= out.length;

  if (in_vectors && out.is_plain) {
#pragma unroll
    for (int pass = 0; pass < Share::kPasses; ++pass, target += kLinesAtOnce * out.line_stride) {
      if (line + pass * kLinesAtOnce < out.lines)
        store_streaming(target, narrow<T>(share.load(pass)));
    }
    return;
  }

  const T* input = static_cast<const T*>(p.input.data) + line * out.input_line_stride +
                   element * out.input_element_stride;
  Pack<float, N> added{};
#pragma unroll 1
  for (int pass = 0; pass < Share::kPasses && line < out.lines; ++pass) {
    if (p.input.data != nullptr && (pass == 0 || out.input_line_stride != 0)) {
#pragma unroll
      for (int i = 0; i < N; ++i) {
        if (element + i < out.length) added.at[i] = widen(input[i * out.input_element_stride]);
      }
    }
    Pack<float, N> values = share.load(pass);
#pragma unroll
    for (int i = 0; i < N; ++i) values.at[i] = fmaf(p.alpha, values.at[i], p.beta * added.at[i]);
    const Pack<T, N> rounded = narrow<T>(activated(p.activation, values));
    if (in_vectors) {
      store_streaming(target, rounded);
    } else {
#pragma unroll
      for (int i = 0; i < N; ++i) {
        if (element + i < out.length) target[i * out.element_stride] = rounded.at[i];
      }
    }
    line += kLinesAtOnce;
    target += kLinesAtOnce * out.line_stride;
    input += kLinesAtOnce * out.input_line_stride;
  }
}

// The mark of the block that starts in `row` of a strip.
__device__ inline uint8_t& redo_mark(const Job& job, int row, int strip) {
  return job.redo[int64_t{row / kBlock} * job.p.strips() + strip];
}

// Stores `blocks` blocks of a strip, from `row` down. All kWarps warps of the strip call this.
// `stage(block)` must leave that block in `staging`, for all of them to see. Inexact sums are
// marked for the second pass instead. `is_idle` says that no step was taken.
template <typename T, int kWarps, typename Stage>
__device__ inline void store_blocks(const Job& job, int blocks, bool inexact, bool is_idle, int row,
                                    int strip, uint32_t staging, Stage&& stage) {
  if (strip >= job.p.strips()) return;
#pragma unroll 1
  for (int block = 0; block < blocks && row < job.p.rows; ++block, row += kBlock) {
    if (kWarps == 1 && sizeof(T) == 4 && job.is_redo) {
      if (redo_mark(job, row, strip) == 0) continue;
    } else if (sizeof(T) == 4 && job.redo != nullptr) {
      if (fresh_thread_index() % (kWarps * kWarp) == 0) redo_mark(job, row, strip) = inexact;
      if (inexact) continue;
    }
    if (is_idle && job.p.only_adds) continue;
    stage(block);
    store_block<T, kWarps>(job, row, strip, staging);
  }
}

__device__ inline bool is_plain_interior(const Job& job, int end_row, int strip) {
  return job.result.aligned && job.result.is_plain && end_row <= job.p.rows &&
         strip < job.p.width / kBlock;
}

// Does the work of store_blocks in a third of the instructions. Needs is_plain_interior to hold,
// and a job without redo marks.
template <typename T, int kWarps, int kBlocks, typename Stage>
__device__ inline void store_plain_blocks(const Job& job, int row, int strip, uint32_t staging,
                                          Stage&& stage) {
  using Share = BlockShare<T, kWarps>;
  const Share share(job, row, strip, staging);
  const int64_t line_stride = job.result.line_stride;
  T* target = share.target(job);
#pragma unroll
  for (int block = 0; block < kBlocks; ++block) {
    stage(block);
#pragma unroll
    for (int pass = 0; pass < Share::kPasses; ++pass) {
      store_streaming(target + pass * Share::kLinesAtOnce * line_stride,
                      narrow<T>(share.load(pass)));
    }
    target += kBlock * job.p.out_row_stride;
  }
}

}  // namespace spmm::tile
