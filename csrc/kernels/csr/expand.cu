// Writes rows of a CSR matrix with their zeros.
//
// A block gathers some columns of a row in shared memory, and stores them in whole lines. Bound by
// device memory; but where a column is repeated, one thread adds up the row in its order.
#include "kernels/common/launch.cuh"
#include "kernels/csr/kernels.h"
#include "kernels/csr/matrix.cuh"

namespace spmm::csr {
namespace {

// Adds a row's entries to the `count` zeroed sums for the columns from `left`. The whole block
// calls this, and takes the sums out after each run of entries, so that many repeats keep their
// digits.
template <typename T>
__device__ void add_up(Matrix<T>& a, Span span, int64_t left, int count, Accumulator<T>* sums) {
  constexpr int kRun = 1024;
  constexpr int kOwn = kExpandedColumns / kThreads;
  double totals[kOwn] = {};
  for (int64_t run = span.begin; run < span.end; run += kRun) {
    if (threadIdx.x == 0) {
      a.for_entries(run, min(run + kRun, span.end), 1, [&](auto entry, bool is_present) {
        const int64_t at = entry.column - left;
        if (is_present && at >= 0 && at < count) sums[at] += entry.weight;
      });
    }
    __syncthreads();
#pragma unroll 1
    for (int i = 0; i < kOwn; ++i) {
      Accumulator<T>& sum = sums[i * kThreads + threadIdx.x];
      totals[i] += sum;
      sum = run + kRun < span.end ? 0 : totals[i];
    }
    __syncthreads();
  }
}

template <typename T>
__global__ void __launch_bounds__(kThreads, sizeof(T) == 8 ? 4 : 6)
    expand_kernel(const __grid_constant__ Problem p, const RowSlab slab, bool poisons) {
  using Wide = Pack<Accumulator<T>, kVector<T>>;
  __shared__ Wide window[kExpandedColumns / kVector<T>];
  Accumulator<T>* sums = window[0].at;
  const auto clear = [&] {
    for (int i = threadIdx.x; i < sizeof(window) / kVectorBytes; i += kThreads) {
      reinterpret_cast<uint4*>(window)[i] = {};
    }
    __syncthreads();
  };
  await_previous_kernel();
  admit_next_kernel();
  Matrix<T> a(p, 0);
  const Span fetched = a.fetch_span(slab.first_row + blockIdx.x);
  const int64_t left = int64_t{blockIdx.y} * kExpandedColumns;
  const int count = static_cast<int>(min(p.inner - left, int64_t{kExpandedColumns}));
  const auto is_inside = [&](int64_t column) { return column >= left && column < left + count; };
  clear();
  const Span span = a.span(slab.first_row + blockIdx.x, fetched);

  bool repeats = false;
  using Bits = std::conditional_t<sizeof(T) == 8, unsigned long long, unsigned>;
  const auto place = [&](auto entry, bool is_present) {
    if (!is_present || !is_inside(entry.column) || entry.weight == 0) return;
    auto* target = reinterpret_cast<Bits*>(sums + (entry.column - left));
    repeats |= atomicExch(target, same_bits<Bits>(entry.weight)) != 0;
  };
  a.template for_entries<6>(span.begin + threadIdx.x, span.end, kThreads, place);
  if (__syncthreads_or(repeats)) {
    clear();
    if (threadIdx.x == 0 && poisons) sums[0] = NAN;
    if (!poisons) add_up(a, span, left, count, sums);
    __syncthreads();
  }

  T* line = static_cast<T*>(slab.data) + blockIdx.x * slab.pitch + left;
  if (slab.pitch % kVector<T> == 0) {
    for (int i = threadIdx.x; i * kVector<T> < count; i += kThreads) {
      reinterpret_cast<uint4*>(line)[i] = same_bits<uint4>(narrow<T>(window[i]));
    }
  } else {
    for (int i = threadIdx.x; i < count; i += kThreads) line[i] = narrow<T>(sums[i]);
  }
  a.report();
}

}  // namespace

void launch_expand(const Problem& p, const RowSlab& slab, bool poisons, cudaStream_t stream) {
  dispatch_dtype(p.dtype, [&]<typename T>(Type<T>) {
    launch("expanding the matrix", expand_kernel<T>,
           {dim3(slab.rows, ceil_div(p.inner, kExpandedColumns)), kThreads}, stream, p, slab,
           poisons);
  });
}

}  // namespace spmm::csr
