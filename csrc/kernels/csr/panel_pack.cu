// Packs `a` for the panel kernel; see panel_layout.cuh.
//
// A block takes a slice and a warp a row. The warp counts its entries by phase, the block turns the
// largest counts into steps, and the warp places its entries, in stored order within each phase.
// Columns need not be sorted. A slice that outgrows its capacity hands the whole call to the
// fallback. Bound by latency.
#include "kernels/common/launch.cuh"
#include "kernels/csr/matrix.cuh"
#include "kernels/csr/panel_layout.cuh"

namespace spmm::csr {
namespace {

constexpr int kInFlight = 2;

template <typename T>
__global__ void __launch_bounds__(kWarp* kWarp)
    panel_pack_kernel(const __grid_constant__ Problem p, const PanelShape shape,
                      const PanelLayout layout) {
  __shared__ int counts[kWarp][kMaxPanelPhases + 1];
  __shared__ int steps[kMaxPanelPhases];
  __shared__ int first_steps[kMaxPanelPhases + 1];
  await_previous_kernel();
  admit_next_kernel();

  const int lane = threadIdx.x % kWarp;
  const int warp = threadIdx.x / kWarp;
  const int64_t row = int64_t{blockIdx.x} * kWarp + warp;
  Matrix<T> a(p, 0);
  const Span span = row < p.rows ? a.span(row) : Span{};
  const auto give_up = [&] {
    if (threadIdx.x == 0) atomicOr(layout.overflowed, 1);
  };
  // The fallback checks the indices again, so giving up need not report.
  if (__syncthreads_or(span.length() > shape.capacity)) return give_up();

  // Calls `body` with each entry of the row, its phase, and its rank among that phase's entries.
  int* row_counts = counts[warp];
  const auto for_each_entry = [&](auto&& body) {
    for (int phase = lane; phase < shape.phases; phase += kWarp) row_counts[phase] = 0;
    __syncwarp();
    a.with_index_type([&]<typename Index>(Type<Index>) {
      for (int64_t first = span.begin; first < span.end; first += kWarp * kInFlight) {
        const int left = static_cast<int>(span.end - first) - lane;
        typename Matrix<T>::template Fetched<Index> fetched[kInFlight];
        a.template fetch<false>(fetched, first + lane, kWarp, left);
#pragma unroll
        for (int i = 0; i < kInFlight; ++i) {
          const auto entry = a.entry(fetched[i]);
          const bool present = i * kWarp < left;
          const int phase = present ? static_cast<int>(entry.column) / shape.phase_rows : -1;
          const unsigned alike = __match_any_sync(kAllLanes, phase);
          const int rank = present ? row_counts[phase] + __popc(alike & ((1u << lane) - 1)) : 0;
          __syncwarp();
          if (present && alike >> lane == 1) row_counts[phase] = rank + 1;
          __syncwarp();
          if (present) body(entry, phase, rank);
        }
      }
    });
  };

  for_each_entry([](auto, int, int) {});
  __syncthreads();
  for (int phase = warp; phase < shape.phases; phase += kWarp) {
    int most = counts[lane][phase];
    for (int step = 1; step < kWarp; step *= 2) {
      most = max(most, __shfl_xor_sync(kAllLanes, most, step));
    }
    if (lane == 0) steps[phase] = most;
  }
  __syncthreads();
  if (threadIdx.x <= shape.phases) {
    int64_t before = 0;
    for (int phase = 0; phase < threadIdx.x; ++phase) before += steps[phase];
    first_steps[threadIdx.x] = static_cast<int>(min(before, shape.capacity + 1));
  }
  __syncthreads();
  const int total = first_steps[shape.phases];
  if (total > shape.capacity) return give_up();

  if (threadIdx.x < shape.phases) {
    layout.steps[int64_t{blockIdx.x} * shape.phases + threadIdx.x] = steps[threadIdx.x];
  }
  PanelEntry<T>* entries = slice_entries<T>(layout, shape, blockIdx.x);
  for (int step = warp; step < total + kPanelLookahead; step += kWarp) {
    entries[int64_t{step} * kWarp + lane] = {PanelEntry<T>::kGap, 0};
  }
  __syncthreads();
  for_each_entry([&](auto entry, int phase, int rank) {
    const int offset = (static_cast<int>(entry.column) - phase * shape.phase_rows) * kPanelBytes;
    entries[int64_t{first_steps[phase] + rank} * kWarp + warp] = {offset, entry.weight};
  });
  a.report();
}

}  // namespace

void launch_panel_pack(const Problem& p, const PanelShape& shape, const PanelLayout& layout,
                       cudaStream_t stream) {
  check_cuda(cudaMemsetAsync(layout.overflowed, 0, sizeof(unsigned), stream), "cudaMemsetAsync");
  dispatch_dtype(p.dtype, [&]<typename T>(Type<T>) {
    launch("packing for the panel kernel", panel_pack_kernel<T>,
           {dim3(ceil_div(p.rows, kWarp)), kWarp * kWarp}, stream, p, shape, layout);
  });
}

}  // namespace spmm::csr
