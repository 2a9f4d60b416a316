// What the CSR arrays can do beside the stateless kernels, once their longest row is known.
#include "kernels/common/launch.cuh"
#include "kernels/csr/epilogue.cuh"
#include "kernels/prepared/costs.h"
#include "kernels/prepared/launch.h"

namespace spmm::prepared {
namespace {

constexpr int kThreads = 256;
constexpr int kInFlight = 4;

// Calls `body(entry, is_present)` for the entries at begin + i * step, and a few past the end.
template <typename T, typename Body>
__device__ void for_entries(csr::Matrix<T>& a, int64_t begin, int64_t end, int step, Body&& body) {
  a.with_cursor(begin, [&]<typename Index>(csr::Cursor<T, Index> cursor) {
#pragma unroll 1
    for (int64_t all_left = end - begin; all_left > 0; all_left -= step * kInFlight) {
      const int left = static_cast<int>(min(all_left, int64_t{step} * kInFlight));
      csr::Fetched<T, Index> fetched[kInFlight];
      cursor.fetch(fetched, step, left);
      cursor = cursor + step * kInFlight;
      if (all_left > 2 * step * kInFlight) (cursor + kInFlight * step).prefetch();
#pragma unroll
      for (int i = 0; i < kInFlight; ++i) body(a.template entry<Sum>(fetched[i]), i * step < left);
    }
  });
}

// A warp takes a row, and reads the few columns of a column-major b where they lie. Neighbouring
// entries of a dense row share lines of L1, which bounds it together with device memory.
template <typename T>
__global__ void __launch_bounds__(kThreads, 4) few_kernel(const __grid_constant__ csr::Problem p) {
  await_previous_kernel();
  admit_next_kernel();
  const int64_t row = int64_t{blockIdx.x} * (kThreads / kWarp) + threadIdx.x / kWarp;
  if (row >= p.rows) return;
  const T* columns[kFewColumns];
#pragma unroll
  for (int i = 0; i < kFewColumns; ++i) {
    columns[i] = static_cast<const T*>(p.b.data) + min(int64_t{i}, p.width - 1) * p.b.col_stride;
  }
  csr::Matrix<T> a(p, 0);
  const csr::Span span = a.span(row);
  auto sums = Total<T, kFewColumns, Sum>::zero();
  for_entries(a, span.begin + lane_index(), span.end, kWarp, [&](auto entry, bool is_present) {
    Pack<T, kFewColumns> x;
#pragma unroll
    for (int i = 0; i < kFewColumns; ++i) x.at[i] = columns[i][entry.column];
    if (is_present) sums.accumulate(entry.weight, x);
  });
  sums.combine_team(1, kWarp);
  auto own = Total<T, 1, Sum>::zero();
#pragma unroll
  for (int i = 0; i < kFewColumns; ++i) {
    if (lane_index() == i) own.values.at[0] = sums.values.at[i];
  }
  if (lane_index() < kFewColumns) csr::Epilogue<T, 1>(p, 0, lane_index()).store(row, own);
  a.report();
}

// A block gathers some columns of a row in shared memory, and stores them in whole lines. Bound by
// device memory; but where a column is repeated, one thread adds up the row in its order.
template <typename T>
__global__ void __launch_bounds__(kThreads)
    expand_kernel(const __grid_constant__ csr::Problem p, const Slab slab, bool has_vectors) {
  using Wide = Pack<Accumulator<T>, kVector<T>>;
  __shared__ Wide window[kExpandedColumns / kVector<T>];
  Accumulator<T>* sums = window[0].at;
  const auto clear = [&] {
    for (int i = threadIdx.x; i < kExpandedColumns / kVector<T>; i += kThreads) window[i] = {};
    __syncthreads();
  };
  await_previous_kernel();
  admit_next_kernel();
  csr::Matrix<T> a(p, 0);
  const csr::Span span = a.span(slab.first_row + blockIdx.x);
  const int64_t left = int64_t{blockIdx.y} * kExpandedColumns;
  const int count = static_cast<int>(min(p.inner - left, int64_t{kExpandedColumns}));
  const auto is_inside = [&](int64_t column) { return column >= left && column < left + count; };
  clear();

  bool repeats = false;
  using Bits = std::conditional_t<sizeof(T) == 8, unsigned long long, unsigned>;
  for_entries(a, span.begin + threadIdx.x, span.end, kThreads, [&](auto entry, bool is_present) {
    if (!is_present || !is_inside(entry.column) || entry.weight == 0) return;
    auto* target = reinterpret_cast<Bits*>(sums + (entry.column - left));
    repeats |= atomicExch(target, same_bits<Bits>(entry.weight)) != 0;
  });
  if (__syncthreads_or(repeats)) {
    clear();
    if (threadIdx.x == 0) {
      for_entries(a, span.begin, span.end, 1, [&](auto entry, bool is_present) {
        if (is_present && is_inside(entry.column)) sums[entry.column - left] += entry.weight;
      });
    }
    __syncthreads();
  }

  T* line = static_cast<T*>(slab.data) + blockIdx.x * p.inner + left;
  if (has_vectors) {
    for (int i = threadIdx.x; i < count / kVector<T>; i += kThreads) {
      reinterpret_cast<uint4*>(line)[i] = same_bits<uint4>(narrow<T>(window[i]));
    }
  } else {
    for (int i = threadIdx.x; i < count; i += kThreads) line[i] = narrow<T>(sums[i]);
  }
  a.report();
}

}  // namespace

void run_csr(const Product& product, const Launch& launch) {
  launch.run(product, csr::choose(product.problem, *product.device.gpu));
}

void run_few(const Product& product, const Launch& on) {
  const csr::Problem& p = product.problem;
  dispatch_dtype(p.dtype, [&]<typename T>(Type<T>) {
    launch("the kernel for few columns", few_kernel<T>,
           {dim3(ceil_div(p.rows, kThreads / kWarp)), kThreads}, on.stream, p);
  });
}

void expand_csr(const Product& product, const Slab& slab, const Launch& on) {
  const csr::Problem& p = product.problem;
  dispatch_dtype(p.dtype, [&]<typename T>(Type<T>) {
    launch("expanding the matrix", expand_kernel<T>,
           {dim3(slab.rows, ceil_div(p.inner, kExpandedColumns)), kThreads}, on.stream, p, slab,
           p.inner % kVector<T> == 0);
  });
}

}  // namespace spmm::prepared
