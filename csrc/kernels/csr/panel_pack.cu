// Packs `a` for the panel kernel; see panel_layout.cuh.
//
// A block takes a slice and a warp a row. The warps count their entries by phase, one warp turns
// the counts into steps, and the warps place their entries, in stored order within each phase.
// Columns need not be sorted. A slice that outgrows its capacity hands the whole call to the
// fallback. Bound by latency. Needs one `a` for all items, and at most kMaxPanelPhases phases.
#include "kernels/common/launch.cuh"
#include "kernels/csr/matrix.cuh"
#include "kernels/csr/panel_layout.cuh"

namespace spmm::csr {
namespace {

constexpr int kInFlight = 2;  // entries that a lane loads at a time; an estimate

// A count for each lane and phase. The spare column keeps the rows in different banks.
using Table = int[kWarp][kMaxPanelPhases + 1];

struct Schedule {
  Table counters;  // first the entries in each phase's columns, then the entries before them
  Table done;      // entries taken before each phase
  int first_steps[kMaxPanelPhases + 1];
  int lengths[kWarp];  // by row
};

// Turns the rows' counts of entries into each phase's steps. One warp calls this, with a lane for
// each row.
__device__ void make_schedule(Schedule& schedule, const PanelShape& shape, int per_step,
                              int* step_counts) {
  int* before = schedule.counters[threadIdx.x];
  int length = 0;
  for (int phase = 0; phase <= shape.phases; ++phase) {
    const int count = before[phase];
    before[phase] = length;
    length += count;
  }
  int done = 0;
  int step = 0;
  for (int phase = 0; phase < shape.phases; ++phase) {
    const int due = max(before[phase + 1] - done, 0);
    const int on_chip = before[min(phase + shape.window, shape.phases)];
    const int steps = (warp_max(due) + per_step - 1) / per_step;
    schedule.done[threadIdx.x][phase] = done;
    if (threadIdx.x == 0) {
      schedule.first_steps[phase] = step;
      step_counts[phase] = steps;
    }
    done = min(done + steps * per_step, on_chip);
    step += steps;
  }
  if (threadIdx.x == 0) schedule.first_steps[shape.phases] = step;
}

// Calls `body` with each entry of a row, its phase, and that phase's counter, which then goes up.
template <typename T, typename Body>
__device__ void count_entries(Matrix<T>& a, Span span, int phase_rows, int* counters, Body&& body) {
  const int lane = lane_index();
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
  constexpr int kPerStep = panel_step_entries(sizeof(T));
  __shared__ Schedule schedule;
  await_previous_kernel();
  admit_next_kernel();

  const int lane = lane_index();
  const int warp = threadIdx.x / kWarp;
  const int64_t row = int64_t{blockIdx.x} * kWarp + warp;
  Matrix<T> a(p, 0);
  const Span span = row < p.rows ? a.span(row) : Span{};
  // Every block also looks at the same sample of all rows, so that on most skewed matrices none
  // packs in vain. On real matrices the fallback then costs up to 13 us extra on an H100, but about
  // 60 us on nmnist-spikes.
  const Span sample = a.span(min(p.rows * warp / kWarp + lane, p.rows - 1));
  const PanelSlice<T> slice{layout, shape, blockIdx.x};
  // The fallback checks the indices again, so giving up need not report.
  const auto give_up = [&] {
    if (threadIdx.x == 0) slice.step_counts()[0] = -1;
  };
  const auto length = static_cast<int>(span.length());
  if (lane == 0) schedule.lengths[warp] = length;
  const int64_t longest = max(span.length(), sample.length());
  if (__syncthreads_or(longest > shape.capacity * kPerStep)) return give_up();

  const int other = schedule.lengths[lane];
  const int own =
      __popc(__ballot_sync(kAllLanes, other > length || (other == length && lane < warp)));
  if (lane == 0) slice.order()[own] = warp;
  int* counters = schedule.counters[own];
  for (int phase = lane; phase <= shape.phases; phase += kWarp) counters[phase] = 0;
  __syncwarp();
  count_entries(a, span, shape.phase_rows, counters, [](auto, int, int) {});
  __syncthreads();
  if (warp == 0) make_schedule(schedule, shape, kPerStep, slice.step_counts());
  __syncthreads();
  const int total = schedule.first_steps[shape.phases];
  if (total > shape.capacity) return give_up();

  PanelStep<T>* steps = slice.steps();
  for (int step = warp; step <= total; step += kWarp) {
    steps[step * kWarp + lane] = PanelStep<T>::filled({PanelEntry<T>::kGap, T{}});
  }
  __syncthreads();
  count_entries(a, span, shape.phase_rows, counters, [&](auto entry, int phase, int rank) {
    while (rank < schedule.done[own][phase]) --phase;  // taken ahead of time
    const int slot = rank - schedule.done[own][phase];
    const auto b_row = static_cast<typename PanelEntry<T>::Row>(static_cast<int>(entry.column) -
                                                                phase * shape.phase_rows);
    steps[(schedule.first_steps[phase] + slot / kPerStep) * kWarp + own].at[slot % kPerStep] = {
        b_row, narrow<T>(entry.weight)};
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
