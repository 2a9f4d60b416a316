// What the CSR arrays can do beside the stateless kernels, once their longest row is known.
#include "kernels/common/launch.cuh"
#include "kernels/csr/epilogue.cuh"
#include "kernels/prepared/costs.h"
#include "kernels/prepared/launch.h"

namespace spmm::prepared {
namespace {

constexpr int kThreads = 256;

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

}  // namespace

void run_csr(const Product& product, const Launch& launch) {
  const auto& [p, packed, device] = product;
  csr::run(p, csr::choose(p, *device.gpu, device.generation), *device.gpu, launch);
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
  csr::launch_expand(p, {slab.first_row, slab.rows, slab.data, p.inner}, false, on.stream);
}

}  // namespace spmm::prepared
