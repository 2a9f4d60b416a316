// Goes through the rows of a sparse matrix that fired, on the CPU, and checks the indices that it
// meets. Bound by the latency of memory, so it asks for rows ahead.
#pragma once

#include <span>

#include "kernels/common/indices.h"
#include "kernels/cpu/simd.h"
#include "kernels/csr/problem.h"

namespace spmm::cpu {

// The columns that one thread adds to.
struct Columns {
  int64_t first;
  int64_t end;
};

// Calls `body` with the place of each of a row's columns that is the thread's own, in their order.
// False if one is outside the width.
template <typename Index, typename Body>
bool for_own(std::span<const Index> columns, Columns own, int64_t width, const Body& body) {
  const auto first = static_cast<Index>(own.first), last = static_cast<Index>(own.end - 1);
  Index before = 0, after = 0, descents = 0;
  for (const Index column : columns) {
    before += column < first;
    after += column > last;
  }
  for (size_t i = 1; i < columns.size(); ++i) descents |= columns[i] < columns[i - 1];
  if (descents == 0) {
    if (columns.front() < 0 || columns.back() >= width) return false;
    for (int64_t i = before; i < std::ssize(columns) - after; ++i) body(i);
    return true;
  }
  // Sifting first avoids a branch that could not be predicted.
  std::array<uint8_t, 256> taken;  // NOLINT(*-member-init)
  for (size_t start = 0; start < columns.size(); start += taken.size()) {
    int count = 0;
    uint64_t largest = 0;
    for (size_t i = 0; i < std::min(taken.size(), columns.size() - start); ++i) {
      const auto column = static_cast<uint64_t>(columns[start + i]);
      largest = std::max(largest, column);
      taken[count] = static_cast<uint8_t>(i);
      count += column - own.first < static_cast<uint64_t>(own.end - own.first);
    }
    if (largest >= static_cast<uint64_t>(width)) return false;
    for (int i = 0; i < count; ++i) body(static_cast<int64_t>(start) + taken[i]);
  }
  return true;
}

template <typename T, typename Index, typename Body>
bool for_entries_by(const csr::Problem& a, std::span<const int> rows, Columns own,
                    const Body& body) {
  constexpr int64_t kAhead = 4;    // rows; of 2, 4 and 8 the fastest with 100 entries in each
  constexpr int64_t kAsked = 128;  // of a row's entries; an estimate
  constexpr int64_t kLine = 64 / std::max(sizeof(T), sizeof(Index));
  const auto* columns = static_cast<const Index*>(a.col.data);
  const auto* values = static_cast<const T*>(a.values.data);

  for (int64_t i = 0; i < std::ssize(rows); ++i) {
    const int64_t begin = index_at(a.crow, rows[i]), end = index_at(a.crow, rows[i] + 1);
    if (begin < 0 || end < begin || a.nnz < end) return false;
    // This loop must stay here: GCC drops a function that only prefetches.
    const int later = rows[std::min(i + kAhead, std::ssize(rows) - 1)];
    const int64_t from = std::clamp<int64_t>(index_at(a.crow, later), 0, a.nnz);
    const int64_t to = std::min(index_at(a.crow, later + 1), from + kAsked);
    for (int64_t at = from; at - kLine < to; at += kLine) {
      prefetch(columns, at);
      prefetch(values, at);
    }
    const auto add = [&](int64_t place) {
      const int64_t at = begin + place;
      body(rows[i], at, columns[at], static_cast<Accumulator<T>>(values[at]));
    };
    if (begin < end && !for_own<Index>({columns + begin, columns + end}, own, a.inner, add))
      return false;
  }
  return true;
}

// Calls `body(row, position, column, weight)` for the entries in the thread's own columns, in the
// matrix's order. False if it met a bad index.
template <typename T, typename Body>
bool for_entries(const csr::Problem& a, std::span<const int> rows, Columns own, const Body& body) {
  if (index_at(a.crow, 0) != 0 || index_at(a.crow, a.rows) != a.nnz) return false;
  return a.col.is_int64 ? for_entries_by<T, int64_t>(a, rows, own, body)
                        : for_entries_by<T, int32_t>(a, rows, own, body);
}

}  // namespace spmm::cpu
