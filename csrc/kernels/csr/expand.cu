// Writes rows of a CSR matrix with their zeros.
//
// A block gathers some columns of a row in shared memory, or all of several narrow rows with a team
// of threads for each, and stores them in whole lines. Bound by device memory; but where a column
// is repeated, every thread of a team goes through all of its row.
#include "kernels/common/launch.cuh"
#include "kernels/csr/kernels.h"
#include "kernels/csr/matrix.cuh"

namespace spmm::csr {
namespace {

constexpr int kLogThreads = __builtin_ctz(kThreads);

// The threads that share a row.
struct Team {
  int log_size;

  __device__ int size() const { return 1 << log_size; }
  __device__ int member() const { return threadIdx.x & (size() - 1); }
};

// Writes the `count` sums for a row's columns from `left`. They are added in their order, and in
// float64, so that many repeats keep their digits.
template <typename T>
__device__ void add_up(Matrix<T>& a, Span span, int64_t left, int count, Team team,
                       Accumulator<T>* sums) {
  double totals[kExpandedColumns / kThreads] = {};
  a.template for_entries<2>(span.begin, span.end, 1, [&](auto entry, bool is_present) {
    const auto at = static_cast<uint64_t>(entry.column - left);
    if (is_present && at < count && (at & (team.size() - 1)) == team.member()) {
      totals[at >> team.log_size] += entry.weight;
    }
  });
#pragma unroll 1
  for (int at = team.member(); at < count; at += team.size())
    sums[at] = totals[at >> team.log_size];
}

// Without kIsNarrow, the team is the whole block.
template <typename T, bool kIsNarrow>
__global__ void __launch_bounds__(kThreads, sizeof(T) == 8 ? 4
                                            : kIsNarrow    ? 5
                                                           : 6)
    expand_kernel(const __grid_constant__ Problem p, const RowSlab slab, Team given, bool poisons) {
  const Team team = kIsNarrow ? given : Team{kLogThreads};
  using Wide = Pack<Accumulator<T>, kVector<T>>;
  __shared__ Wide window[kExpandedColumns / kVector<T>];
  const int most_rows = kThreads >> team.log_size;
  const int64_t first_row = int64_t{blockIdx.x} * most_rows;
  const int rows =
      !kIsNarrow ? 1 : static_cast<int>(min(slab.rows - first_row, int64_t{most_rows}));
  const int row = kIsNarrow ? threadIdx.x >> team.log_size : 0;
  const int64_t left = int64_t{blockIdx.y} * kExpandedColumns;
  const int count = static_cast<int>(min(p.inner - left, int64_t{kExpandedColumns}));
  const int pitch = static_cast<int>(min(slab.pitch - left, int64_t{kExpandedColumns}));
  const int stored = rows * pitch;
  await_previous_kernel();
  admit_next_kernel();
  Matrix<T> a(p, 0);
  const int64_t own = slab.first_row + first_row + row;
  const Span fetched = row < rows ? a.fetch_span(own) : Span{};
  for (int i = threadIdx.x; i * kVector<T> < stored; i += kThreads) window[i] = {};
  __syncthreads();
  const Span span = row < rows ? a.span(own, fetched) : Span{};

  Accumulator<T>* const all = window[0].at;
  Accumulator<T>* const sums = all + row * pitch;
  bool repeats = false;
  using Bits = std::conditional_t<sizeof(T) == 8, unsigned long long, unsigned>;
  const auto place = [&](auto entry, bool is_present) {
    const auto at = static_cast<uint64_t>(entry.column - left);
    if (!is_present || at >= count || entry.weight == 0) return;
    repeats |= atomicExch(reinterpret_cast<Bits*>(sums + at), same_bits<Bits>(entry.weight)) != 0;
  };
  a.template for_entries<kIsNarrow ? 2 : 6>(span.begin + team.member(), span.end, team.size(),
                                            place);
  if (__syncthreads_or(repeats)) {
    if (poisons && repeats) atomicExch(reinterpret_cast<Bits*>(sums), ~Bits{0});  // a NaN
    if (!poisons && row < rows) add_up(a, span, left, count, team, sums);
    __syncthreads();
  }

  T* const target = static_cast<T*>(slab.data) + first_row * slab.pitch + left;
  const int vectors =
      reinterpret_cast<uintptr_t>(target) % kVectorBytes == 0 ? stored / kVector<T> : 0;
  for (int i = threadIdx.x; i < vectors; i += kThreads) {
    reinterpret_cast<uint4*>(target)[i] = same_bits<uint4>(narrow<T>(window[i]));
  }
  for (int i = vectors * kVector<T> + threadIdx.x; i < stored; i += kThreads) {
    target[i] = narrow<T>(all[i]);
  }
  a.report();
}

}  // namespace

void launch_expand(const Problem& p, const RowSlab& slab, bool poisons, cudaStream_t stream) {
  const int rows = expanded_rows(slab.rows, slab.pitch);
  const dim3 grid(ceil_div(slab.rows, rows), ceil_div(p.inner, kExpandedColumns));
  dispatch_dtype(p.dtype, [&]<typename T>(Type<T>) {
    launch("expanding the matrix", rows > 1 ? expand_kernel<T, true> : expand_kernel<T, false>,
           {grid, kThreads}, stream, p, slab, Team{__builtin_ctz(kThreads / rows)}, poisons);
  });
}

}  // namespace spmm::csr
