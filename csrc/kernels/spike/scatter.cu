// Spikes times sparse weights, reading only the rows that fired.
//
// An item is 256 inputs of one row of spikes; where there are few items, several blocks share each.
// A first pass over the fired rows finds the range of the terms, and a second adds them in fixed
// point (fixed_point.cuh). Bound by the latency of its three barriers, and then by the atomics.
// Needs all its blocks on the chip together.
#include <cooperative_groups.h>

#include "kernels/common/activation.cuh"
#include "kernels/common/resident.cuh"
#include "kernels/spike/fired_rows.cuh"
#include "kernels/spike/fixed_point.cuh"
#include "kernels/spike/kernels.h"

namespace spmm::spike {
namespace {

constexpr int kThreads = 256;  // an estimate

template <typename T>
__global__ void __launch_bounds__(kThreads)
    scatter_kernel(const __grid_constant__ Problem p, const __grid_constant__ csr::Problem weight,
                   const __grid_constant__ SumMemory memory, Range* range, int parts) {
  using Scalar = Accumulator<T>;
  __shared__ FiredRows<kThreads, Scalar> rows;
  const cooperative_groups::grid_group grid = cooperative_groups::this_grid();
  const int64_t chunks = ceil_div(p.inner, kThreads);
  csr::Matrix<T> a(weight, 0);

  const auto for_terms = [&](auto&& body) {
#pragma unroll 1
    for (int64_t task = blockIdx.x; task < p.batch * chunks * parts; task += gridDim.x) {
      const int64_t row = task / parts / chunks;
      const int64_t input = task / parts % chunks * kThreads + threadIdx.x;
      const int64_t place = row * p.spikes.row_stride + input * p.spikes.col_stride;
      const Scalar spike = input >= p.inner ? 0
                           : p.spikes_are_bytes
                               ? static_cast<const uint8_t*>(p.spikes.data)[place]
                               : widen(static_cast<const T*>(p.spikes.data)[place]);
      if (!__syncthreads_or(spike != 0)) continue;
      rows.for_entries(a, spike != 0 ? a.span(input) : csr::Span{}, spike, task % parts, parts,
                       [&](Scalar size, int64_t, const auto& entry) {
                         body(row * p.width + entry.column, size * entry.weight);
                       });
    }
  };

  Range own{};
  for_terms([&](int64_t, Scalar term) { own.note(term); });
  a.report();
  own.add_to(range);
  grid.sync();
  const Sums<Scalar> sums(
      memory, {__ldcg(&range->top), __ldcg(&range->bottom), __ldcg(&range->has_special)});
  sums.clear();
  grid.sync();
  for_terms([&](int64_t sum, Scalar term) { sums.add(sum, term); });
  grid.sync();

  const auto* bias = static_cast<const T*>(p.bias.data);
  for (int64_t i = grid.thread_rank(); i < memory.count; i += grid.num_threads()) {
    Scalar total = sums.take(i, sums.fetch(i));
    if (bias != nullptr) total += widen(bias[i % p.width * p.bias.col_stride]);
    static_cast<T*>(p.out)[i] = narrow<T>(activated(p.activation, Pack<Scalar, 1>{total}).at[0]);
  }
}

}  // namespace

int64_t scatter_row_bytes(const Problem& p) { return SumMemory::bytes(p.width); }

void run_scatter(const Problem& p, const csr::Problem& weight, const Gpu& gpu,
                 const Context& context) {
  auto* range = static_cast<Range*>(context.allocate(sizeof(Range)));
  check_cuda(cudaMemsetAsync(range, 0, sizeof(Range), context.stream), "clearing scratch");
  const int64_t count = p.batch * p.width;
  const SumMemory memory(context.allocate(SumMemory::bytes(count)), count, weight.nnz);
  dispatch_dtype(p.dtype, [&]<typename T>(Type<T>) {
    const int64_t resident = resident_blocks(scatter_kernel<T>, kThreads, gpu, context.stream);
    const int64_t items = std::max<int64_t>(p.batch * ceil_div(p.inner, kThreads), 1);
    const int parts = static_cast<int>(std::max<int64_t>(gpu.multiprocessors / items, 1));
    const dim3 grid(std::min(std::max(items * parts, ceil_div(count, 4 * kThreads)), resident));
    launch_resident("the scatter kernel", scatter_kernel<T>, {grid, kThreads}, context.stream, p,
                    weight, memory, range, parts);
  });
}

}  // namespace spmm::spike
