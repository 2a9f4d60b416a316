// Loads of a matrix's entries. They are apart from the checks in matrix.cuh so that a thread can
// have many in flight.
#pragma once

#include "kernels/common/numeric.cuh"

namespace spmm::csr {

template <typename T, typename Index>
struct Fetched {
  Index column;
  Word<sizeof(T)> value;
};

// A place in the arrays of columns and values.
template <typename T, typename Index>
struct Cursor {
  using Value = Word<sizeof(T)>;

  const Index* columns;
  const Value* values;

  __device__ Cursor operator+(int64_t count) const { return {columns + count, values + count}; }

  // Loads the entries at i * step, for i * step < left; the others read as (0, 0).
  template <int N>
  __device__ void fetch(Fetched<T, Index> (&entries)[N], int step, int left) const {
#pragma unroll
    for (int i = 0; i < N; ++i) {
      entries[i] = {};
      if (i * step >= left) continue;
      entries[i] = {load_global<Index>(columns + i * step), load_global<Value>(values + i * step)};
    }
  }

  // Loads N adjacent entries, in vectors. Needs Problem::has_aligned_entries, and a cursor at a
  // multiple of N.
  template <int N>
  __device__ void fetch_aligned(Fetched<T, Index> (&entries)[N]) const {
    const auto fetched_columns = load_vectors<N>(columns);
    const auto fetched_values = load_vectors<N>(values);
#pragma unroll
    for (int i = 0; i < N; ++i) entries[i] = {fetched_columns.at[i], fetched_values.at[i]};
  }

  __device__ void prefetch() const {
    spmm::prefetch(columns);
    spmm::prefetch(values);
  }

  __device__ void prefetch_near() const {
    spmm::prefetch_near(columns);
    spmm::prefetch_near(values);
  }

 private:
  template <int N, typename Element>
  __device__ static Pack<Element, N> load_vectors(const Element* from) {
    constexpr int kPerLoad = N < kVector<Element> ? N : kVector<Element>;
    Pack<Pack<Element, kPerLoad>, N / kPerLoad> vectors;
#pragma unroll
    for (int i = 0; i < N / kPerLoad; ++i) {
      vectors.at[i] = load_streaming<Pack<Element, kPerLoad>>(from + i * kPerLoad);
    }
    return same_bits<Pack<Element, N>>(vectors);
  }
};

}  // namespace spmm::csr
