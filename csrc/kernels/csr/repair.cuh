// Repairs a product that multiplied absent entries as zeros.
//
// Such a product is right wherever it is finite: only Inf or NaN in b can make an absent entry
// count, and a row that could not be expanded exactly holds a NaN. Whatever is not finite is
// computed again from the row's entries, a vector of b to a thread. Needs b in aligned vectors.
#pragma once

#include "kernels/csr/matrix.cuh"

namespace spmm::csr {

// Of the values from that column on, those past the width do not count.
template <int N>
__device__ bool is_finite(const Problem& p, int column, const Pack<float, N>& values) {
  bool all = true;
#pragma unroll
  for (int i = 0; i < N; ++i) all &= isfinite(values.at[i]) || column + i >= p.width;
  return all;
}

// The caller reports what `a` has found.
template <int kInFlight, typename T>
__device__ Total<T, kVector<T>, Sum> walk_row(const Problem& p, Matrix<T>& a, int64_t row,
                                              int column) {
  using Sums = Total<T, kVector<T>, Sum>;
  constexpr int kRun = 2048;  // entries in one running total, to keep a long row accurate
  constexpr int kAhead = 32;  // entries that are prefetched
  const Span span = a.span(row);
  const T* b = static_cast<const T*>(p.b.data) + column;
  Sums total = Sums::zero();
  a.with_cursor(0, [&]<typename Index>(Cursor<T, Index> all) {
#pragma unroll 1
    for (int64_t run = span.begin; run < span.end; run += kRun) {
      const Cursor<T, Index> cursor = all + run;
      const int count = static_cast<int>(min(span.end - run, int64_t{kRun}));
      Sums sums = Sums::zero();
#pragma unroll 1
      for (int first = 0; first < count; first += kInFlight) {
        // Past the end it loads the last entry again: without a predicate, no load waits for
        // another.
        Fetched<T, Index> fetched[kInFlight][1];
#pragma unroll
        for (int i = 0; i < kInFlight; ++i)
          (cursor + min(first + i, count - 1)).fetch(fetched[i], 1, 1);
        (cursor + min(first + kAhead, count - 1)).prefetch_near();
        Pack<T, kVector<T>> gathered[kInFlight];
        float weights[kInFlight];
#pragma unroll
        for (int i = 0; i < kInFlight; ++i) {
          const auto entry = a.template entry<Sum>(fetched[i][0]);
          gathered[i] = load_global<Pack<T, kVector<T>>>(b + entry.column * p.b.row_stride);
          weights[i] = entry.weight;
        }
#pragma unroll
        for (int i = 0; i < kInFlight; ++i) {
          const bool is_there = first + i < count;
          const uint4 bits = same_bits<uint4>(gathered[i]);
          const uint32_t mask = is_there ? ~0u : 0;
          const uint4 kept{bits.x & mask, bits.y & mask, bits.z & mask, bits.w & mask};
          sums.accumulate(is_there ? weights[i] : 0, same_bits<Pack<T, kVector<T>>>(kept));
        }
      }
      total.combine(sums);
    }
  });
  return total;
}

}  // namespace spmm::csr
