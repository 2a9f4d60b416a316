// The one way in which kernels read the sparse operand.
//
// The index arrays are not trusted. Whatever they hold, `span` and `entry` return positions and
// columns that are in range, and note what was wrong; `report` then fails an assertion.
#pragma once

#include "kernels/common/assertion.cuh"
#include "kernels/common/indices.h"
#include "kernels/common/reduction.cuh"
#include "kernels/csr/entries.cuh"
#include "kernels/csr/problem.h"

namespace spmm::csr {

struct Span {
  int64_t begin = 0;
  int64_t end = 0;

  __device__ int64_t length() const { return end - begin; }
};

__device__ inline void report_faults(int faults) {
  fail_on_indices(faults, "torch_spmm.validate(a) names the row", "spmm::csr_mm");
}

template <typename T>
class Matrix {
 public:
  struct Entry {
    int64_t column;
    Accumulator<T> weight;
  };

  __device__ Matrix(const Problem& problem, int64_t item) : p_(problem), item_(item) {}

  // Gives crow[row] without checking it.
  __device__ int64_t pointer(int64_t row) const { return index_at(p_.crow, item_, row); }

  // Where crow[row] lies. Its low word comes first, whatever the index type.
  __device__ const char* pointer_address(int64_t row) const {
    return static_cast<const char*>(p_.crow.data) +
           (item_ * p_.crow.batch_stride + row) * (p_.crow.is_int64 ? 8 : 4);
  }

  __device__ Span fetch_span(int64_t row) const { return {pointer(row), pointer(row + 1)}; }

  // Checks a row's span, and gives an empty one in place of a bad one. The row pointers are fully
  // checked once every row has passed through here.
  __device__ Span span(int64_t row, Span fetched) {
    if (row == 0 && fetched.begin != 0) faults_ |= kFirstPointer;
    if (row == p_.rows - 1 && fetched.end != p_.nnz) faults_ |= kLastPointer;
    if (0 <= fetched.begin && fetched.begin <= fetched.end && fetched.end <= p_.nnz) return fetched;
    faults_ |= kPointerOrder;
    return {};
  }

  __device__ Span span(int64_t row) { return span(row, fetch_span(row)); }

  // At the first entry. `Index` must be the type of the column indices.
  template <typename Index>
  __device__ Cursor<T, Index> cursor() const {
    return {static_cast<const Index*>(p_.col.data) + item_ * p_.col.batch_stride,
            static_cast<const Word<sizeof(T)>*>(p_.values.data) + item_ * p_.values.batch_stride};
  }

  // Calls `body` with a Cursor at `position`, for the type of the column indices. The branch is
  // uniform, and cheaper than building every kernel twice.
  template <typename Body>
  __device__ void with_cursor(int64_t position, Body&& body) const {
    if (p_.col.is_int64) return body(cursor<int64_t>() + position);
    return body(cursor<int32_t>() + position);
  }

  // Checks a fetched entry, and clamps its column. The weight is negated for a minimum, which
  // kernels compute as a maximum.
  template <typename Op, typename Index>
  __device__ Entry entry(const Fetched<T, Index>& fetched) {
    using Unsigned = std::make_unsigned_t<Index>;
    constexpr int64_t kLargest = ~Unsigned{0} >> 1;
    const auto column = static_cast<Unsigned>(fetched.column);
    const auto last = static_cast<Unsigned>(min(p_.inner - 1, kLargest));
    stray_column_ |= column > last;
    const Accumulator<T> weight = widen(same_bits<T>(fetched.value));
    const bool negated = !std::is_same_v<Op, Sum> && p_.reduce == Reduce::kMin;
    return {static_cast<int64_t>(column < last ? column : last), negated ? -weight : weight};
  }

  template <typename Op = Sum>
  __device__ Entry entry_at(int64_t position) {
    Entry found;
    with_cursor(position, [&]<typename Index>(Cursor<T, Index> cursor) {
      Fetched<T, Index> fetched[1];
      cursor.fetch(fetched, 1, 1);
      found = entry<Op>(fetched[0]);
    });
    return found;
  }

  // Calls `body(entry, is_present)` for the entries at begin + i * step, and a few past the end.
  template <int kInFlight = 4, typename Body>
  __device__ void for_entries(int64_t begin, int64_t end, int step, Body&& body) {
    with_cursor(begin, [&]<typename Index>(Cursor<T, Index> cursor) {
#pragma unroll 1
      for (int64_t all_left = end - begin; all_left > 0; all_left -= step * kInFlight) {
        const int left = static_cast<int>(min(all_left, int64_t{step} * kInFlight));
        Fetched<T, Index> fetched[kInFlight];
        cursor.fetch(fetched, step, left);
        cursor = cursor + step * kInFlight;
        if (all_left > 2 * step * kInFlight) (cursor + kInFlight * step).prefetch();
#pragma unroll
        for (int i = 0; i < kInFlight; ++i) body(entry<Sum>(fetched[i]), i * step < left);
      }
    });
  }

  // Finds a range of at most `slack` rows, among them the one that holds the entry at `position`. A
  // whole warp calls this together, and narrows the range 32-fold with each round of loads. With a
  // `row_cost`, the position lies on a line on which row r starts at crow[r] + row_cost * r.
  __device__ Span rows_around(int64_t position, int slack, int row_cost = 0) const {
    Span rows{0, p_.rows};
    while (rows.length() > slack) {
      const int64_t step = (rows.length() + kWarp - 1) >> 5;
      const int64_t probe = rows.begin + (threadIdx.x % kWarp + 1) * step;
      const bool passed = probe < rows.end && pointer(probe) <= position - row_cost * probe;
      rows.begin += __popc(__ballot_sync(kAllLanes, passed)) * step;
      rows.end = min(rows.end, rows.begin + step);
    }
    return rows;
  }

  // Finds the rows of two places at once, searching as rows_around does. The places lie on the line
  // of work (plan.h), whose end gives M. For any row pointers, a
  // place always gives the same row.
  __device__ void rows_on_work_line(const int64_t (&places)[2], int (&rows)[2]) const {
    rows[0] = rows[1] = 0;
    for (int shift = (31 - __clz(static_cast<int>(p_.rows))) / 5 * 5; shift >= 0; shift -= 5) {
      bool passed[2];
#pragma unroll
      for (int i = 0; i < 2; ++i) {
        const int64_t probe = rows[i] + (int64_t{threadIdx.x % kWarp + 1} << shift);
        passed[i] = probe <= p_.rows && pointer(probe) <= places[i] - probe;
      }
#pragma unroll
      for (int i = 0; i < 2; ++i) rows[i] += __popc(__ballot_sync(kAllLanes, passed[i])) << shift;
    }
    if (places[0] == 0) rows[0] = 0;
    if (places[1] == p_.nnz + p_.rows) rows[1] = static_cast<int>(p_.rows);
  }

  // The row among `rows` that holds the entry at `position`, found by one thread.
  __device__ int64_t row_of(int64_t position, Span rows) const {
    while (rows.length() > 1) {
      const int64_t middle = rows.begin + (rows.length() >> 1);
      (pointer(middle) <= position ? rows.begin : rows.end) = middle;
    }
    return rows.begin;
  }

  __device__ bool has_fault() const { return stray_column_ || faults_ != 0; }

  // A set of IndexFault.
  __device__ int faults() const { return faults_ | (stray_column_ ? kStrayColumn : 0); }

  __device__ void report() const {
    if (has_fault()) report_faults(faults());
  }

 private:
  const Problem& p_;
  int64_t item_;
  int faults_ = 0;
  bool stray_column_ = false;
};

}  // namespace spmm::csr
