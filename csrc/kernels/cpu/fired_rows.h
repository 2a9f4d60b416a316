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

template <typename T, typename Index, typename Body>
bool for_entries_by(const csr::Problem& a, std::span<const int> rows, Columns own,
                    const Body& body) {
  constexpr int64_t kAhead = 4;    // rows; this and the next two are estimates
  constexpr int64_t kLines = 8;    // of a row's arrays that are asked for
  constexpr int64_t kChunk = 128;  // entries that are sifted at a time
  constexpr int64_t kLineBytes = 64;
  const auto* columns = static_cast<const Index*>(a.col.data);
  const auto* values = static_cast<const T*>(a.values.data);
  const auto ask = [](const auto* array, int64_t begin, int64_t end) {
    const int64_t per_line = kLineBytes / sizeof(*array);
    for (int64_t i = 0; i < kLines && i * per_line < end - begin + per_line; ++i) {
      prefetch(array, begin + i * per_line);
    }
  };
  const auto is_valid = [&](int64_t begin, int64_t end) {
    return 0 <= begin && begin <= end && end <= a.nnz;
  };
  const auto width = static_cast<uint64_t>(a.inner);
  const auto span = static_cast<uint64_t>(own.end - own.first);

  for (int64_t i = 0; i < std::ssize(rows); ++i) {
    if (i + kAhead < std::ssize(rows)) {
      const int64_t begin = index_at(a.crow, rows[i + kAhead]);
      const int64_t end = index_at(a.crow, rows[i + kAhead] + 1);
      if (!is_valid(begin, end)) return false;
      ask(columns, begin, end);
      ask(values, begin, end);
    }
    const int64_t begin = index_at(a.crow, rows[i]), end = index_at(a.crow, rows[i] + 1);
    if (!is_valid(begin, end)) return false;
    for (int64_t first = begin; first < end; first += kChunk) {
      // Sifting first avoids a branch that could not be predicted.
      std::array<uint8_t, kChunk> taken;  // NOLINT(*-member-init)
      int count = 0;
      uint64_t largest = 0;
      const int64_t length = std::min(kChunk, end - first);
      for (int64_t j = 0; j < length; ++j) {
        const auto column = static_cast<uint64_t>(columns[first + j]);
        largest = std::max(largest, column);
        taken[count] = static_cast<uint8_t>(j);
        count += column - own.first < span;
      }
      if (largest >= width) return false;
      for (int j = 0; j < count; ++j) {
        const int64_t at = first + taken[j];
        body(rows[i], at, columns[at], static_cast<Accumulator<T>>(values[at]));
      }
    }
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
