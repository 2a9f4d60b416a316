// Who computes a row of a sparse product, and in what table. The GPU calls these for every row;
// `explain` and the tests call them on the host. docs/spgemm.md has the reasons.
#pragma once

#include "kernels/common/gpu.h"
#include "kernels/spgemm/problem.h"

namespace spmm::spgemm {

// A block has 32 warps. A team of level L has 2^L of them, and their share of its memory.
constexpr int kLevels = 6;
constexpr int kBlockWarps = 1 << (kLevels - 1);

constexpr int kLaneItems = 16;      // the most products of a row that one lane takes
constexpr int kMaxSortItems = 256;  // the most products that a warp sorts
constexpr int kMaxRowPieces = 64;   // the most blocks that share a row
constexpr int kMaxDepth = 6;        // the most levels of a trie, each for 5 bits of a key

// Any values within `is_sound` give the right result; tests shrink them to reach every path. The
// defaults are estimates.
struct Limits {
  int warp_bytes = 0;            // shared memory for each warp
  int lane_products = 0;         // the most products of a row that one lane takes
  int sort_products = 0;         // the most products that a warp sorts
  int thread_products = 0;       // beyond this many for each thread, a team doubles
  int piece_products = 1 << 18;  // in a piece; blocks share a row of twice this many
  int dense_columns = 3;         // for each product, the most columns of a dense accumulator
  int bitmap_words = 2;          // for each key, the most words at the top of a trie
};

// `products` may be an estimate, and `value_bytes` is the accumulator's size.
Limits limits_for(int64_t rows, double products, int value_bytes, const Gpu& gpu);
bool is_sound(const Limits& limits, int value_bytes, const Gpu& gpu);

// The sizes of one row of the product. A count that does not fit is UINT32_MAX.
struct Row {
  uint32_t entries;   // in the row of a
  uint32_t products;  // the entries of the rows of b that those refer to
  uint32_t span;      // columns, from the first that can occur to the last
  uint32_t outputs;   // entries of the result; until they are counted, an upper bound
};

enum class Worker : uint8_t { kNone, kLane, kSort, kTeam };

// How many keys a warp sorts for so many products. A 32-bit key holds a column above the number of
// its product, so the span times this must fit.
SPMM_HOST_DEVICE inline int sort_items(uint32_t products) {
  return products <= 32 ? 32 : products <= 64 ? 64 : products <= 128 ? 128 : kMaxSortItems;
}

SPMM_HOST_DEVICE inline Worker choose_worker(const Row& row, const Limits& limits) {
  if (row.products == 0 || row.span == 0) return Worker::kNone;
  const auto fits = [&](uint32_t products, uint32_t entries, uint32_t outputs, int items) {
    return row.products <= products && row.entries <= entries && row.outputs <= outputs &&
           uint64_t{row.span} * items < uint64_t{1} << 32;
  };
  if (fits(limits.lane_products, kLaneItems, kLaneItems, kLaneItems)) return Worker::kLane;
  // A row of over 64 products with no more columns than products is left to a team's dense table.
  const bool crowded = row.products > 64 && row.span <= row.products;
  return !crowded && fits(limits.sort_products, 32, kMaxSortItems, sort_items(row.products))
             ? Worker::kSort
             : Worker::kTeam;
}

// The bytes that each warp sets aside: two words and a weight for each of 32 rows of b that its
// team walks, and 32 bytes to exchange.
SPMM_HOST_DEVICE constexpr int staging_bytes(int value_bytes) { return 32 * (9 + value_bytes); }

SPMM_HOST_DEVICE inline uint32_t table_bytes(int level, int value_bytes, const Limits& limits) {
  return (limits.warp_bytes - staging_bytes(value_bytes)) << level;
}

// A bitmap is a trie of depth 1.
enum class Table : uint8_t { kHash, kDense, kTrie };

struct Plan {
  Table table;
  bool whole;          // whether the row is sure to need one window
  uint32_t width;      // columns in the first window
  uint32_t capacity;   // slots, and nodes on each level below a trie's top; a multiple of 4
  int depth = 0;       // of the trie
  uint32_t words = 0;  // at its top; a multiple of 4
};

SPMM_HOST_DEVICE constexpr uint32_t in_fours(uint32_t count) { return (count + 3) & ~3u; }

SPMM_HOST_DEVICE constexpr uint32_t top_words(uint32_t span, int depth) {
  return in_fours(((span - 1) >> (5 * depth)) + 1);
}

// The bytes for each slot: its value; and in a deep trie its key, and a word and a rank on each
// lower level.
SPMM_HOST_DEVICE constexpr uint32_t slot_bytes(int depth, int value_bytes) {
  return value_bytes + (depth > 1 ? 8 * depth - 4 : 0);
}

SPMM_HOST_DEVICE inline uint32_t window_width(uint32_t span, uint64_t needed, uint64_t room) {
  const uint64_t windows = needed / room + 1;
  return static_cast<uint32_t>((span + windows - 1) / windows);
}

// Plans a deep trie for a row too sparse for a bitmap and too long for one window. The trie deepens
// until its top, at 8 bytes a word, takes at most a quarter of the table.
SPMM_HOST_DEVICE inline Plan deep_windows(const Row& row, uint32_t bytes, int value_bytes) {
  int depth = 2;
  while (depth < kMaxDepth && top_words(row.span, depth) * 8 > bytes / 4) ++depth;
  const uint32_t words = top_words(row.span, depth);
  const uint32_t capacity = (bytes - 8 * words) / slot_bytes(depth, value_bytes) & ~3u;
  const uint32_t width = window_width(row.span, row.outputs, capacity);
  return {Table::kTrie, false, width, capacity, depth, words};
}

// A hash table has 8 slots for each product, or as many as fit.
SPMM_HOST_DEVICE constexpr uint32_t hash_slots(uint32_t products, uint32_t bytes) {
  return products < bytes / 32 ? 8 * products : bytes / 4;
}

SPMM_HOST_DEVICE inline Plan plan_count(const Row& row, uint32_t bytes, const Limits& limits) {
  const uint32_t words = top_words(row.span, 1);
  // Counting needs no ranks, so a bitmap may have four times the usual words. Up to 128 always do.
  const bool suits_bitmap = words <= uint64_t{row.products} * 4 * limits.bitmap_words + 128;
  if (suits_bitmap && words <= bytes / 4) return {Table::kTrie, true, row.span, 0, 1, words};
  // A hash table is at most half full, so that probes are short and always end.
  if (row.products <= bytes / 8) {
    return {Table::kHash, true, row.span, hash_slots(row.products, bytes)};
  }
  if (suits_bitmap) return {Table::kTrie, false, 8 * bytes, 0, 1, bytes / 4};
  return deep_windows(row, bytes, 0);
}

SPMM_HOST_DEVICE inline Plan plan_values(const Row& row, uint32_t bytes, int value_bytes,
                                         const Limits& limits) {
  const uint64_t dense_bytes = uint64_t{in_fours(row.span)} * value_bytes;
  if (dense_bytes <= bytes && row.span <= uint64_t{row.products} * limits.dense_columns) {
    return {Table::kDense, true, row.span, in_fours(row.span)};
  }
  const uint32_t outputs = row.outputs < row.span ? row.outputs : row.span;
  const uint32_t slots = in_fours(outputs + 1);
  for (int depth = 1; depth <= kMaxDepth; ++depth) {
    const uint32_t words = top_words(row.span, depth);
    const uint64_t needed = uint64_t{words} * 8 + uint64_t{slots} * slot_bytes(depth, value_bytes);
    if (needed <= bytes && words <= uint64_t{row.products} * limits.bitmap_words + 128) {
      return {Table::kTrie, true, row.span, slots, depth, words};
    }
    if (words == 4) break;
  }

  // No table holds the whole row, so it is taken in windows: of a dense table if half its columns
  // occur, else of a bitmap with up to 4 words for each output, and else of a deep trie.
  if (outputs >= row.span / 2) {
    const uint32_t width = window_width(row.span, row.span, bytes / value_bytes & ~3u);
    return {Table::kDense, false, width, in_fours(width)};
  }
  const uint64_t all_words = top_words(row.span, 1);
  if (all_words > uint64_t{4} * outputs) return deep_windows(row, bytes, value_bytes);
  const uint64_t needed = 8 * all_words + uint64_t{slots} * value_bytes;
  const uint32_t width = window_width(row.span, needed, bytes - bytes / 8);
  const uint32_t words = top_words(width, 1);
  return {Table::kTrie, false, width, (bytes - 8 * words) / value_bytes & ~3u, 1, words};
}

// A `value_bytes` of 0 stands for counting the row's entries.
SPMM_HOST_DEVICE inline Plan plan_table(const Row& row, Order b_order, int level, int value_bytes,
                                        const Limits& limits) {
  const uint32_t bytes = table_bytes(level, value_bytes, limits);
  if (value_bytes == 0) return plan_count(row, bytes, limits);
  const bool is_wide = may_pile_up(row.entries, row.products, b_order);
  return plan_values(row, bytes, is_wide ? int{sizeof(double)} : value_bytes, limits);
}

// The smallest team with enough threads and memory: small teams hide each other's waits. An entry
// of a counts as the work of 4 products.
SPMM_HOST_DEVICE inline int choose_level(const Row& row, Order b_order, int value_bytes,
                                         const Limits& limits) {
  const uint64_t work =
      uint64_t{4} * row.entries + (row.products > row.outputs ? row.products : row.outputs);
  int level = 0;
  while (level < kLevels - 1 && (work >> (5 + level) >= uint32_t(limits.thread_products) ||
                                 !plan_table(row, b_order, level, value_bytes, limits).whole)) {
    ++level;
  }
  return level;
}

// Into how many ranges of columns to cut a row, for a block each. Each window stages all of the
// row's entries again, so a long row's windows run side by side. In unsorted rows of b every piece
// reads all products, which pays only where one block would need as many windows.
SPMM_HOST_DEVICE inline uint32_t choose_pieces(const Row& row, bool b_is_sorted,
                                               const Limits& limits) {
  const auto least = [](uint32_t a, uint32_t b) { return a < b ? a : b; };
  const bool is_long = row.entries >= kLongEntries;
  if (!is_long && row.products / 2 < uint32_t(limits.piece_products)) return 1;
  const uint32_t by_work = least(row.products / limits.piece_products, row.span / 256 + 1);
  // A block has room for this many columns of a dense table, or a quarter as many keys of a trie.
  const uint32_t room = 4 * limits.warp_bytes;
  const uint32_t windows = least(row.span / room, row.products / (room / 4)) + 1;
  const uint32_t sorted = is_long && windows > by_work ? windows : by_work;
  return least(b_is_sorted ? sorted : is_long ? windows : least(by_work, windows), kMaxRowPieces);
}

}  // namespace spmm::spgemm
