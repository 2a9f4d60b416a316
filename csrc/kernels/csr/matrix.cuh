// The one way in which kernels read the sparse operand.
//
// The index arrays are not trusted. Whatever they hold, `span` and `entry` return positions and
// columns that are in range, and note what was wrong; `report` then fails an assertion.
#pragma once

#include "kernels/common/numeric.cuh"
#include "kernels/csr/problem.h"

// Declared here because <assert.h> hides it under NDEBUG, and these checks must stay.
extern "C" __host__ __device__ void __assert_fail(const char*, const char*, unsigned,
                                                  const char*) noexcept
    __attribute__((__noreturn__));

namespace spmm::csr {

struct Span {
  int64_t begin = 0;
  int64_t end = 0;

  __device__ int64_t length() const { return end - begin; }
};

template <typename T>
class Matrix {
 public:
  struct Entry {
    int64_t column;
    Accumulator<T> weight;
  };

  // Fetching is apart from checking so that a thread can have many loads in flight.
  template <typename Index>
  struct Fetched {
    Index column;
    Word<sizeof(T)> value;
  };

  __device__ Matrix(const Problem& problem, int64_t item) : p_(problem), item_(item) {}

  // crow[row], unchecked.
  __device__ int64_t pointer(int64_t row) const {
    const int64_t at = item_ * p_.crow.batch_stride + row;
    return p_.crow.is_int64 ? static_cast<const int64_t*>(p_.crow.data)[at]
                            : static_cast<const int32_t*>(p_.crow.data)[at];
  }

  __device__ Span fetch_span(int64_t row) const { return {pointer(row), pointer(row + 1)}; }

  // A call is fully checked once every row has passed through here.
  __device__ Span span(int64_t row, Span fetched) {
    if (row == 0 && fetched.begin != 0) faults_ |= kFirstPointer;
    if (row == p_.rows - 1 && fetched.end != p_.nnz) faults_ |= kLastPointer;
    if (0 <= fetched.begin && fetched.begin <= fetched.end && fetched.end <= p_.nnz) return fetched;
    faults_ |= kPointerOrder;
    return {};
  }

  __device__ Span span(int64_t row) { return span(row, fetch_span(row)); }

  // Calls `body` with the Type of the column indices. The branch is uniform, and cheaper than
  // building every kernel twice.
  template <typename Body>
  __device__ void with_index_type(Body&& body) const {
    if (p_.col.is_int64) return body(Type<int64_t>{});
    return body(Type<int32_t>{});
  }

  // Fetches the entries at first + i * step, for i * step < left; the others read as (0, 0).
  template <bool kOnce, typename Index, int N>
  __device__ void fetch(Fetched<Index> (&entries)[N], int64_t first, int step, int left) const {
    using Value = Word<sizeof(T)>;
    const auto* values =
        static_cast<const Value*>(p_.values.data) + item_ * p_.values.batch_stride + first;
    const auto* columns =
        static_cast<const Index*>(p_.col.data) + item_ * p_.col.batch_stride + first;
#pragma unroll
    for (int i = 0; i < N; ++i) {
      entries[i] = {};
      if (i * step >= left) continue;
      entries[i].column = kOnce ? load_once<Index>(columns + i * step) : columns[i * step];
      entries[i].value = kOnce ? load_once<Value>(values + i * step) : values[i * step];
    }
  }

  // The weight is negated for a minimum, which kernels compute as a maximum.
  template <typename Index>
  __device__ Entry entry(const Fetched<Index>& fetched) {
    using Unsigned = std::make_unsigned_t<Index>;
    constexpr int64_t kLargest = ~Unsigned{0} >> 1;
    const auto column = static_cast<Unsigned>(fetched.column);
    const bool valid = column <= static_cast<Unsigned>(min(p_.inner - 1, kLargest));
    if (!valid) faults_ |= kColumn;
    const Accumulator<T> weight = widen(same_bits<T>(fetched.value));
    return {static_cast<int64_t>(valid ? column : 0), p_.reduce == Reduce::kMin ? -weight : weight};
  }

  // At most `slack` rows, among them the one that holds the entry at `position`. A whole warp
  // calls this together, and narrows the range 32-fold with each round of loads.
  __device__ Span rows_around(int64_t position, int slack) const {
    Span rows{0, p_.rows};
    while (rows.length() > slack) {
      const int64_t step = (rows.length() + kWarp - 1) >> 5;
      const int64_t probe = rows.begin + (threadIdx.x % kWarp + 1) * step;
      const bool passed = probe < rows.end && pointer(probe) <= position;
      rows.begin += __popc(__ballot_sync(kAllLanes, passed)) * step;
      rows.end = min(rows.end, rows.begin + step);
    }
    return rows;
  }

  // The row among `rows` that holds the entry at `position`, found by one thread.
  __device__ int64_t row_of(int64_t position, Span rows) const {
    while (rows.length() > 1) {
      const int64_t middle = rows.begin + (rows.length() >> 1);
      (pointer(middle) <= position ? rows.begin : rows.end) = middle;
    }
    return rows.begin;
  }

  __device__ void report() const {
    if (faults_ == 0) return;
    __assert_fail(faults_ & kColumn         ? "a column index is negative or not below b's row count"
                  : faults_ & kFirstPointer ? "the first row pointer is not 0"
                  : faults_ & kLastPointer  ? "the last row pointer is not the entry count"
                                            : "row pointers decrease or pass the entry count",
                  "torch_spmm.validate(a) names the row", 0, "spmm::csr_mm");
  }

 private:
  enum Fault { kColumn = 1, kFirstPointer = 2, kLastPointer = 4, kPointerOrder = 8 };

  const Problem& p_;
  int64_t item_;
  int faults_ = 0;
};

}  // namespace spmm::csr
