// The kernels behind csr.h, and what they share. Each needs sound row pointers.
#pragma once

#include <algorithm>

#include "kernels/common/indices.h"
#include "kernels/cpu/csr.h"
#include "kernels/cpu/watch.h"

namespace spmm::cpu {

// A long row is summed in runs: one running float32 total stops growing near 2^24 terms. The length
// of a run is an estimate.
constexpr int64_t kRunEntries = 2048;

// On a Zen 3, an entry from memory takes 0.51 ns without prefetching, 0.45 at 256 and 0.43 at 512.
constexpr int64_t kEntriesAhead = 512;

// Where one item of the batch has its operands.
template <typename T, typename Index>
struct Item {
  Item(const csr::Problem& p, int64_t item)
      : col(static_cast<const Index*>(p.col.data) + item * p.col.batch_stride),
        values(static_cast<const T*>(p.values.data) + item * p.values.batch_stride),
        b(static_cast<const T*>(p.b.data) + item * p.b.batch_stride) {}

  const Index* col;
  const T* values;
  const T* b;
};

// The first row of an item that starts at or after that point of its line.
inline int64_t row_at(const csr::Problem& p, int64_t item, int64_t work) {
  return first_where(
      0, p.rows, [&](int64_t row) { return index_at(p.crow, item, row) + kRowCost * row >= work; });
}

// The first of the rows that has an entry, or `end`.
inline int64_t first_filled(const csr::Problem& p, int64_t row, int64_t end) {
  const int64_t start = index_at(p.crow, row);
  const auto is_filled = [&](int64_t each) { return index_at(p.crow, each + 1) > start; };
  int64_t step = 1;
  for (; row + step <= end && !is_filled(row + step - 1); step *= 2) row += step;
  return first_where(row, std::min(row + step - 1, end), is_filled);
}

// Each thread calls `rows(p, item, first_row, end_row)` for the pieces of its share of the batch.
template <typename Rows>
void for_shares(const csr::Problem& p, const Rows& rows) {
  const int64_t work = item_work(p);
  const int64_t piece = ceil_div(kWorkBetweenLooks, entry_cost(p));
  watched_for(p.batch * work, least_share(p), [&](int64_t begin, int64_t end, Meter& meter) {
    while (begin < end) {
      const int64_t item = begin / work;
      const int64_t stop = std::min({begin + piece, (item + 1) * work, end});
      rows(p, item, row_at(p, item, begin - item * work), row_at(p, item, stop - item * work));
      meter.add((stop - begin) * entry_cost(p));
      begin = stop;
    }
  });
}

void multiply_by_strips(const csr::Problem& problem, Kernel kernel);

// These two check each column as they use it, and return false if one is out of range.
bool multiply_by_dots(const csr::Problem& problem, Kernel kernel);
bool multiply_by_panels(const csr::Problem& problem, Kernel kernel);

// What such a kernel found.
inline std::optional<std::string> column_fault(const csr::Problem& p, bool is_sound) {
  if (is_sound) return std::nullopt;
  return find_index_fault(p).value_or("its columns changed during the call");
}

}  // namespace spmm::cpu
