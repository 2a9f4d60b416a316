// A dense or tile-sparse product, and the terms in which its kernels cut it up.
#pragma once

#include "kernels/common/types.h"

namespace spmm::tile {

// Kernels move and multiply blocks of 32 x 32. A strip is a column of blocks of `a`, a group is the
// eight strips that one thread block takes, and a step is a row of blocks. A slab is the part of w
// that a thread block needs for one step, and a region the part of the result that it computes at
// one time: some rows by one group.
constexpr int kBlock = 32;
constexpr int kStrips = 8;
constexpr int kGroupColumns = kBlock * kStrips;

// The live words say which parts of `a` are multiplied: there is a word for each group and step,
// [groups][steps], with four bits for each strip. Each bit stands for a quarter of the block, a
// tile of 16 x 16.
constexpr int kQuarter = 16;

SPMM_HOST_DEVICE constexpr uint32_t live_bit(int k, int column) {
  return 1u << (column % kGroupColumns / kBlock * 4 + k / kQuarter % 2 * 2 + column / kQuarter % 2);
}

constexpr int64_t live_bytes(int64_t inner, int64_t width) {
  return 4 * ceil_div(width, kGroupColumns) * ceil_div(inner, kBlock);
}

// `regroup` takes at most kMaxRegroupedSteps, which its shared memory has room for, and trades
// strips within windows of 8 or 16 groups. The two sizes are estimates.
constexpr int kMaxRegroupedSteps = 512;
constexpr int kSmallWindow = 8;
constexpr int kLargeWindow = 16;

// out = activation(beta * input + alpha * (w @ a)), where the dead parts of `a` count as zeros.
struct Problem {
  DType dtype = DType::kFloat32;  // kernels do not take float64
  bool tf32 = false;              // float32 operands may be rounded to it
  int rows = 0;                   // M
  int inner = 0;                  // K
  int width = 0;                  // N

  Dense w;      // rows x inner
  Dense a;      // inner x width
  Dense input;  // rows x width; no data where beta is 0. It may be `out`.
  float alpha = 1;
  float beta = 0;
  Activation activation = Activation::kNone;

  void* out = nullptr;  // rows x width
  int64_t out_row_stride = 0;
  int64_t out_col_stride = 1;

  // The live words, [groups][steps]. Null if all of `a` is live, or if `scans` asks `run` to find
  // them.
  const uint32_t* live = nullptr;
  bool scans = false;
  // `input` is `out` and nothing else changes it, so a part with nothing to add can be left alone.
  bool only_adds = false;

  // If given, `a` holds only the live blocks, strip after strip, as a 32 x packed_columns matrix,
  // and strip_starts[s] counts the blocks before strip s, for each of strips(). Neither those
  // counts nor `live` are trusted.
  const int32_t* strip_starts = nullptr;
  int packed_columns = 0;

  SPMM_HOST_DEVICE int steps() const { return (inner + kBlock - 1) / kBlock; }
  SPMM_HOST_DEVICE int strips() const { return (width + kBlock - 1) / kBlock; }
  SPMM_HOST_DEVICE int groups() const { return (width + kGroupColumns - 1) / kGroupColumns; }

  int64_t live_bytes() const { return tile::live_bytes(inner, width); }
};

// The most rows or columns of any operand.
constexpr int64_t kMaxSize = (int64_t{1} << 31) - 4096;

// A matrix as the kernels go through it: along its lines, where memory is closest together. `k` is
// the dimension that the product sums over, and `outer` the other.
struct Operand {
  Lines lines;
  int64_t element_stride;
  bool along_k;

  SPMM_HOST_DEVICE bool has_vectors() const {
    return element_stride == 1 &&
           (reinterpret_cast<uintptr_t>(lines.data) | lines.stride * lines.element_bytes) %
                   kVectorBytes ==
               0;
  }
};

Operand w_operand(const Problem& problem);
Operand a_operand(const Problem& problem);

}  // namespace spmm::tile
