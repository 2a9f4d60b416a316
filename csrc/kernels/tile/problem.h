#pragma once

#include "kernels/common/types.h"

namespace spmm::tile {

// Kernels move and multiply blocks of 32 x 32. A strip is a column of blocks of `a`, which one warp
// takes; a group is the eight strips of one thread block; a step is a row of blocks.
constexpr int kBlock = 32;
constexpr int kStrips = 8;
constexpr int kGroupColumns = kBlock * kStrips;

// Which parts of `a` take part: a word for each group and step, [groups][steps], with four bits for
// each strip. The set bits of a strip are its list of live tiles, at the finest tile size.
constexpr int kQuarter = 16;

SPMM_HOST_DEVICE constexpr uint32_t live_bit(int k, int column) {
  return 1u << (column % kGroupColumns / kBlock * 4 + k / kQuarter % 2 * 2 + column / kQuarter % 2);
}

constexpr int64_t live_bytes(int64_t inner, int64_t width) {
  return 4 * ceil_div(width, kGroupColumns) * ceil_div(inner, kBlock);
}

// What `regroup` takes: so many steps at most, and one of these numbers of groups at a time.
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

  void* out = nullptr;
  int64_t out_row_stride = 0;
  int64_t out_col_stride = 1;

  const uint32_t* live = nullptr;  // none if all of `a` is, or if `run` is to find them:
  bool scans = false;
  // `input` is `out` and nothing else changes it, so a part with nothing to add can be left alone.
  bool only_adds = false;

  // If given, `a` holds only the live blocks, strip after strip, as a 32 x packed_columns matrix,
  // and these count the blocks before each strip. Neither they nor `live` are trusted.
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
