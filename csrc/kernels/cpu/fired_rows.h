// Goes through the rows of a sparse matrix that fired, on the CPU, and checks the indices that it
// meets. Bound by the latency of memory, so it asks for rows ahead.
#pragma once

#include <algorithm>
#include <span>

#include "kernels/common/indices.h"
#include "kernels/cpu/simd.h"
#include "kernels/csr/problem.h"

namespace spmm::cpu {

template <typename T, typename Index, typename Body>
bool for_entries_by(const csr::Problem& a, std::span<const int> rows, const Body& body) {
  constexpr int64_t kAhead = 4;    // rows; of 2, 4 and 8 the fastest with 100 entries in each
  constexpr int64_t kAsked = 128;  // of a row's entries; an estimate
  constexpr int64_t kLine = 64 / std::max(sizeof(T), sizeof(Index));
  const auto* columns = static_cast<const Index*>(a.col.data);
  const auto* values = static_cast<const T*>(a.values.data);
  const int64_t width = a.inner;

  for (int64_t i = 0; i < std::ssize(rows); ++i) {
    const int64_t begin = index_at(a.crow, rows[i]), end = index_at(a.crow, rows[i] + 1);
    if (begin < 0 || end < begin || a.nnz < end) return false;
    const int latest = rows[std::min(i + 4 * kAhead, std::ssize(rows) - 1)];
    prefetch(static_cast<const int32_t*>(a.crow.data), int64_t{latest} * (a.crow.is_int64 ? 2 : 1));
    // This loop must stay here: GCC drops a function that only prefetches.
    const int later = rows[std::min(i + kAhead, std::ssize(rows) - 1)];
    const int64_t from = std::clamp<int64_t>(index_at(a.crow, later), 0, a.nnz);
    const int64_t to = std::min(index_at(a.crow, later + 1), from + kAsked);
    for (int64_t at = from; at - kLine < to; at += kLine) {
      prefetch(columns, at);
      prefetch(values, at);
    }
    for (int64_t at = begin; at < end; ++at) {
      const int64_t column = columns[at];
      if (column < 0 || column >= width) return false;
      body(rows[i], at, column, static_cast<Accumulator<T>>(values[at]));
    }
  }
  return true;
}

// Calls `body(row, position, column, weight)` for each entry, in the matrix's order.
// False if it met a bad index.
template <typename T, typename Body>
bool for_entries(const csr::Problem& a, std::span<const int> rows, const Body& body) {
  if (index_at(a.crow, 0) != 0 || index_at(a.crow, a.rows) != a.nnz) return false;
  return a.col.is_int64 ? for_entries_by<T, int64_t>(a, rows, body)
                        : for_entries_by<T, int32_t>(a, rows, body);
}

}  // namespace spmm::cpu
