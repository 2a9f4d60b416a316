// What the CSR arrays can do beside the stateless kernels, once their longest row is known.
#include "kernels/common/launch.cuh"
#include "kernels/csr/epilogue.cuh"
#include "kernels/prepared/costs.h"
#include "kernels/prepared/launch.h"

namespace spmm::prepared {
namespace {

// A warp takes a row, and reads the few columns of a column-major b where they lie. Neighbouring
// entries of a dense row share lines of L1, which bounds it together with device memory.
template <typename T>
__global__ void __launch_bounds__(kCsrThreads, kCsrBlocks)
    few_kernel(const __grid_constant__ csr::Problem p) {
  await_previous_kernel();
  admit_next_kernel();
  const int64_t row = int64_t{blockIdx.x} * (kCsrThreads / kWarp) + threadIdx.x / kWarp;
  if (row >= p.rows) return;
  const T* columns[kFewColumns];
#pragma unroll
  for (int i = 0; i < kFewColumns; ++i) {
    columns[i] = static_cast<const T*>(p.b.data) + min(int64_t{i}, p.width - 1) * p.b.col_stride;
  }
  csr::Matrix<T> a(p, 0);
  const csr::Span span = a.span(row);
  auto sums = Total<T, kFewColumns, Sum>::zero();
  a.for_entries(span.begin + lane_index(), span.end, kWarp, [&](auto entry, bool is_present) {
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

// A thread takes a row, and a few columns at a time, which it reads where they lie.
// Adjacent lanes store adjacent elements of a column-major result. Bound by those stores where rows
// are nearly empty, and else by L1 and by the latency of the longest row.
template <typename T>
__global__ void __launch_bounds__(kCsrThreads, kCsrBlocks)
    short_kernel(const __grid_constant__ csr::Problem p, int block_rows) {
  constexpr int N = short_columns(sizeof(T));
  constexpr int kRun = 1024;  // so that a row that has grown since it was measured keeps its digits
  await_previous_kernel();
  admit_next_kernel();
  const int64_t row = int64_t{blockIdx.x} * block_rows + threadIdx.x % block_rows;
  if (row >= p.rows) return;
  csr::Matrix<T> a(p, 0);
  const csr::Span span = a.span(row);
  const int step = gridDim.y * kCsrThreads / block_rows * N;
#pragma unroll 1
  for (int64_t first = (blockIdx.y * kCsrThreads + threadIdx.x) / block_rows * N; first < p.width;
       first += step) {
    const T* b = static_cast<const T*>(p.b.data) + first * p.b.col_stride;
    const int columns = static_cast<int>(p.width - first);
    auto sums = Total<T, N, Sum>::zero();
#pragma unroll 1
    for (int64_t run = span.begin; run < span.end; run += kRun) {
      auto part = Total<T, N, Sum>::zero();
      a.template for_entries<2>(
          run, min(run + kRun, span.end), 1, [&](auto entry, bool is_present) {
            Pack<T, N> x{};
#pragma unroll
            for (int i = 0; i < N; ++i) {
              if (i < columns) x.at[i] = b[i * p.b.col_stride + entry.column * p.b.row_stride];
            }
            if (is_present) part.accumulate(entry.weight, x);
          });
      sums.combine(part);
    }
    csr::Epilogue<T, N>(p, 0, first).store(row, sums, 0);
  }
  a.report();
}

}  // namespace

void run_csr(const Product& product, const Launch& launch) {
  const auto& [p, packed, device] = product;
  csr::run(p, csr::choose(p, *device.gpu, device.generation), *device.gpu, launch);
}

void run_few(const Product& product, const Launch& on) {
  const csr::Problem& p = product.problem;
  dispatch_dtype(p.dtype, [&]<typename T>(Type<T>) {
    launch("the kernel for few columns", few_kernel<T>,
           {dim3(ceil_div(p.rows, kCsrThreads / kWarp)), kCsrThreads}, on.stream, p);
  });
}

void run_short(const Product& product, const Launch& on) {
  const csr::Problem& p = product.problem;
  const ShortShape shape = short_shape(product);
  dispatch_dtype(p.dtype, [&]<typename T>(Type<T>) {
    launch("the kernel for short rows", short_kernel<T>,
           {dim3(shape.down, shape.across), kCsrThreads}, on.stream, p, shape.rows);
  });
}

void expand_csr(const Product& product, const Slab& slab, const Launch& on) {
  const csr::Problem& p = product.problem;
  csr::launch_expand(p, {slab.first_row, slab.rows, slab.data, p.inner}, false, on.stream);
}

}  // namespace spmm::prepared
