// Packs `a` for the panel kernel; see panel_layout.cuh.
//
// A block takes a slice and a warp a row. The warps count their entries by phase, one warp turns
// the counts into steps, and the warps place their entries, in stored order within each phase.
// Columns need not be sorted. A slice that outgrows its capacity hands the whole call to the
// fallback. Bound by latency.
#include "kernels/common/launch.cuh"
#include "kernels/csr/matrix.cuh"
#include "kernels/csr/panel_layout.cuh"

namespace spmm::csr {
namespace {

constexpr int kInFlight = 2;

// By row and phase. The spare column keeps the rows in different banks.
using Table = int[kWarp][kMaxPanelPhases + 1];

struct Schedule {
  Table counters;  // first the entries in each phase's columns, then the entries before them
  Table done;      // entries taken before each phase
  int first_steps[kMaxPanelPhases + 1];
};

// One warp calls this, a lane for each row.
__device__ void make_schedule(Schedule& schedule, int phases, int* steps) {
  int* counters = schedule.counters[threadIdx.x];
  int before = 0;
  int done = 0;
  int step = 0;
  for (int phase = 0; phase < phases; ++phase) {
    const int due = before + counters[phase];
    const int on_chip = due + (phase + 1 < phases ? counters[phase + 1] : 0);
    const int most = warp_max(max(due - done, 0));
    counters[phase] = before;
    schedule.done[threadIdx.x][phase] = done;
    if (threadIdx.x == 0) {
      schedule.first_steps[phase] = step;
      steps[phase] = most;
    }
    before = due;
    done = min(done + most, on_chip);
    step += most;
  }
  if (threadIdx.x == 0) schedule.first_steps[phases] = step;
}

// Calls `body` with each entry of a row, its phase, and that phase's counter, which then goes up.
template <typename T, typename Body>
__device__ void count_entries(Matrix<T>& a, Span span, int phase_rows, int* counters, Body&& body) {
  const int lane = threadIdx.x % kWarp;
  a.with_cursor(span.begin + lane, [&]<typename Index>(Cursor<T, Index> cursor) {
    for (int first = 0; first < span.length(); first += kWarp * kInFlight) {
      const int left = static_cast<int>(span.length()) - first - lane;
      Fetched<T, Index> fetched[kInFlight];
      (cursor + first).fetch(fetched, kWarp, left);
#pragma unroll
      for (int i = 0; i < kInFlight; ++i) {
        const auto entry = a.template entry<Max>(fetched[i]);
        const bool present = i * kWarp < left;
        const int phase = present ? static_cast<int>(entry.column) / phase_rows : -1;
        const unsigned alike = __match_any_sync(kAllLanes, phase);
        const int rank = present ? counters[phase] + __popc(alike & ((1u << lane) - 1)) : 0;
        __syncwarp();
        if (present && alike >> lane == 1) counters[phase] = rank + 1;
        __syncwarp();
        if (present) body(entry, phase, rank);
      }
    }
  });
}

template <typename T>
__global__ void __launch_bounds__(kWarp* kWarp)
    panel_pack_kernel(const __grid_constant__ Problem p, const PanelShape shape,
                      const PanelLayout layout) {
  __shared__ Schedule schedule;
  await_previous_kernel();
  admit_next_kernel();

  const int lane = threadIdx.x % kWarp;
  const int warp = threadIdx.x / kWarp;
  const int64_t row = int64_t{blockIdx.x} * kWarp + warp;
  Matrix<T> a(p, 0);
  const Span span = row < p.rows ? a.span(row) : Span{};
  int* steps = layout.steps + int64_t{blockIdx.x} * shape.phases;
  // The fallback checks the indices again, so giving up need not report.
  const auto give_up = [&] {
    if (threadIdx.x == 0) steps[0] = -1;
  };
  int* counters = schedule.counters[warp];
  for (int phase = lane; phase < shape.phases; phase += kWarp) counters[phase] = 0;
  if (__syncthreads_or(span.length() > shape.capacity)) return give_up();

  count_entries(a, span, shape.phase_rows, counters, [](auto, int, int) {});
  __syncthreads();
  if (warp == 0) make_schedule(schedule, shape.phases, steps);
  __syncthreads();
  const int total = schedule.first_steps[shape.phases];
  if (total > shape.capacity) return give_up();

  PanelEntry<T>* entries = slice_entries<T>(layout, shape, blockIdx.x);
  for (int step = warp; step < total + kPanelLookahead; step += kWarp) {
    entries[int64_t{step} * kWarp + lane] = {PanelEntry<T>::kGap, 0};
  }
  __syncthreads();
  count_entries(a, span, shape.phase_rows, counters, [&](auto entry, int phase, int rank) {
    if (rank < schedule.done[warp][phase]) --phase;  // taken ahead of time
    const int step = schedule.first_steps[phase] + rank - schedule.done[warp][phase];
    const int offset = (static_cast<int>(entry.column) - phase * shape.phase_rows) * kPanelBytes;
    entries[int64_t{step} * kWarp + warp] = {offset, entry.weight};
  });
  a.report();
}

}  // namespace

void launch_panel_pack(const Problem& p, const PanelShape& shape, const PanelLayout& layout,
                       cudaStream_t stream) {
  dispatch_dtype(p.dtype, [&]<typename T>(Type<T>) {
    launch("packing for the panel kernel", panel_pack_kernel<T>,
           {dim3(ceil_div(p.rows, kWarp)), kWarp * kWarp}, stream, p, shape, layout);
  });
}

}  // namespace spmm::csr
