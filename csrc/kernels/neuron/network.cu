// All steps of a recurrent network with sparse weights, in one persistent kernel.
//
// No spike arrives sooner than the shortest delay, so a window of that many steps runs between two
// barriers of the grid. A thread takes one neuron through the window, and its block then adds the
// rows of those that fired to the sums of the steps at which they arrive. These sums are in fixed
// point (fixed_point.cuh), in a ring of one window and one longest delay.
//
// Bound by the latency of the barrier and of the rows that fire, and at high rates by the atomics.
// Needs all its blocks on the chip together.
#include <cooperative_groups.h>

#include "kernels/common/resident.cuh"
#include "kernels/neuron/kernels.h"
#include "kernels/neuron/record.cuh"
#include "kernels/spike/fired_rows.cuh"
#include "kernels/spike/fixed_point.cuh"

namespace spmm::neuron {
namespace {

constexpr int kThreads = 256;  // an estimate

// The most steps of a window: their spikes fit a word, and their inputs 32 KiB for a block.
template <typename T>
constexpr int kWindow = sizeof(T) == 8 ? 16 : 32;

// Zeros at the start.
struct Survey {
  spike::Range range;
  int delay_spread;  // by how much the shortest delay is under the longest that is allowed
};

template <typename T>
__global__ void __launch_bounds__(kThreads)
    survey_kernel(const __grid_constant__ Recurrence r, Survey* survey) {
  await_previous_kernel();
  const auto* values = static_cast<const T*>(r.sparse.values.data);
  const int64_t threads = int64_t{gridDim.x} * kThreads;
  const int64_t first = int64_t{blockIdx.x} * kThreads + threadIdx.x;
  spike::Range range{};
#pragma unroll 8
  for (int64_t i = first; i < r.sparse.nnz; i += threads) range.note(widen(values[i]));
  range.add_to(&survey->range);
  if (r.delays.data == nullptr) return;

  int spread = 0;
  for (int64_t i = first; i < r.sparse.nnz; i += threads) {
    const int64_t delay = index_at(r.delays, i);
    if (delay < 1 || delay > r.delay) {
      __assert_fail("a delay is under 1 or over max_delay", "", 0, "spmm::recurrent_lif");
    }
    spread = max(spread, r.delay - static_cast<int>(delay));
  }
  spread = warp_max(spread);
  if (lane_index() == 0 && spread > __ldcg(&survey->delay_spread)) {
    atomicMax(&survey->delay_spread, spread);
  }
}

struct Ring {
  spike::SumMemory memory;  // slots x neurons
  unsigned slots;

  // For a step that is less than a whole ring after the one in `slot`.
  __device__ unsigned after(unsigned slot, unsigned steps) const {
    return slot + steps < slots ? slot + steps : slot + steps - slots;
  }
};

// A load would hold registers while the step's input is summed, and a spill would wait for it.
template <typename Scalar, int kCount>
__device__ void prefetch_state(const Sequence& s, int64_t neuron) {
  for (int i = 0; i < kCount; ++i) {
    if (s.last[i] != nullptr) prefetch_near(static_cast<const Scalar*>(s.last[i]) + neuron);
  }
}

// Spreads the input events of a window for the block's neurons. The whole block calls this.
template <typename Scalar, int kSteps>
__device__ void spread_events(const InputEvents& events, int first, int length, int64_t neuron,
                              Scalar (&inputs)[kSteps][kThreads]) {
  constexpr int kTeam = kThreads / kSteps;
  for (int t = 0; t < length; ++t) inputs[t][threadIdx.x] = 0;
  __syncthreads();
  if (const int t = threadIdx.x / kTeam; t < length) {
    const int64_t end = events.starts[first + t + 1];
    for (int64_t at = events.find(first + t, neuron) + threadIdx.x % kTeam; at < end; at += kTeam) {
      const uint64_t place = events.neurons[at] - neuron;
      if (place >= kThreads) break;
      inputs[t][place] = static_cast<const Scalar*>(events.values)[at];
    }
  }
  __syncthreads();
}

template <typename T, int kCount>
__global__ void __launch_bounds__(kThreads, sizeof(T) == 8 ? 2 : 4)
    network_kernel(const __grid_constant__ Sequence s, const __grid_constant__ Recurrence r,
                   const __grid_constant__ Ring ring, const Survey* survey) {
  using Scalar = Accumulator<T>;
  constexpr int kInFlight = 4;  // steps whose inputs are loaded together; an estimate
  __shared__ Scalar inputs[kWindow<T>][kThreads];
  __shared__ spike::FiredRows<kThreads, int> rows;
  const cooperative_groups::grid_group grid = cooperative_groups::this_grid();
  const spike::Sums<Scalar> sums(ring.memory, survey->range);
  const int window = min(r.delay - survey->delay_spread, kWindow<T>);
  const int steps = static_cast<int>(s.steps);
  const auto slabs = static_cast<unsigned>(ceil_div(s.width, kThreads));
  const unsigned items = slabs * s.batch;
  csr::Matrix<T> a(r.sparse, 0);
  sums.clear();
  grid.sync();

  // The spikes from before this call come first, as windows that only send.
  int first = r.first_spikes != nullptr ? -r.delay : 0;
#pragma unroll 1
  while (true) {
    const int length = first < 0 ? min(-first, kWindow<T>) : min(steps - first, window);
    const int start = max(first, 0);
    const unsigned slot = start % ring.slots;
#pragma unroll 1
    for (unsigned item = blockIdx.x; item < items; item += gridDim.x) {
      const int64_t row = item / slabs;
      const int column = item % slabs * kThreads + threadIdx.x;
      const int64_t neuron = row * s.width + column;
      const bool has_events = s.events.starts != nullptr && first >= 0;
      if (has_events) spread_events(s.events, first, length, neuron - threadIdx.x, inputs);
      uint32_t spikes = 0;  // a bit for each step of the window
      if (column < s.width) prefetch_near(a.pointer_address(column));
      if (column < s.width && first < 0) {
        for (int t = 0; t < length; ++t) {
          spikes |= uint32_t{r.first_spikes[(r.delay + first + t) * s.neurons() + neuron]} << t;
        }
      } else if (column < s.width) {
        prefetch_state<Scalar, kCount>(s, neuron);
        Parameters<Scalar> p;
        for (const int i : {kScale, kBias}) p[i] = s.parameters[i].at<Scalar>(neuron);
        const T* from = dense_input<T>(s, first, row, column);
#pragma unroll 1
        for (int t = 0; t < length; t += kInFlight) {
          const auto sum = [&](int i) { return ring.after(slot, t + i) * s.neurons() + neuron; };
          T x[kInFlight] = {};
          typename spike::Sums<Scalar>::Fetched fetched[kInFlight] = {};
#pragma unroll
          for (int i = 0; i < kInFlight && t + i < length; ++i, from += s.x.batch_stride) {
            x[i] = load_global<T>(from);
            fetched[i] = sums.fetch(sum(i));
          }
#pragma unroll
          for (int i = 0; i < kInFlight && t + i < length; ++i) {
            Scalar& input = inputs[t + i][threadIdx.x];
            input = drive(p, widen(x[i]) + (has_events ? input : 0), sums.take(sum(i), fetched[i]));
          }
        }
        Scalar state[kCount];
        s.load_state(state, neuron, first == 0);
        s.load_parameters(p, neuron);
#pragma unroll 1
        for (int t = 0; t < length; ++t) {
          spikes |= uint32_t{step(s.rule, p, state, inputs[t][threadIdx.x])} << t;
          s.trace(state, (first + t) * s.neurons() + neuron);
        }
        s.store_state(state, neuron);
        record<T>(s, r, first, length, neuron, spikes);
      }

      // Each round sends every neuron's earliest spike.
      const csr::Span span = spikes != 0 ? a.span(column) : csr::Span{};
      for (; __syncthreads_or(spikes != 0); spikes &= spikes - 1) {
        const auto send = [&](int fired_at, int64_t position, const auto& entry) {
          const int64_t arrival =
              fired_at + (r.delays.data != nullptr ? index_at(r.delays, position) : r.delay);
          if (arrival < 0 || arrival >= steps) return;
          sums.add(ring.after(slot, arrival - start) * s.neurons() + row * s.width + entry.column,
                   entry.weight);
        };
        rows.for_entries(a, spikes != 0 ? span : csr::Span{}, first + __ffs(spikes) - 1, 0, 1,
                         send);
      }
    }
    first += length;
    if (first == steps) break;
    grid.sync();
  }
  a.report();
}

template <typename T, int kCount>
void start(const Sequence& s, const Recurrence& r, const Gpu& gpu, const Context& context) {
  auto* survey = static_cast<Survey*>(context.allocate(sizeof(Survey)));
  check_cuda(cudaMemsetAsync(survey, 0, sizeof(Survey), context.stream), "clearing scratch");
  const dim3 surveyors(
      std::clamp<int64_t>(ceil_div(r.sparse.nnz, 8 * kThreads), 1, 8 * gpu.multiprocessors));
  launch("the survey of the weights", survey_kernel<T>, {surveyors, kThreads}, context.stream, r,
         survey);

  const int64_t slots = std::min(int64_t{r.delay} + std::min(r.delay, kWindow<T>), s.steps);
  const int64_t count = slots * s.neurons();
  const Ring ring{{context.allocate(spike::SumMemory::bytes(count)), count, r.sparse.nnz},
                  static_cast<unsigned>(slots)};
  const auto kernel = network_kernel<T, kCount>;
  const int64_t items = s.batch * ceil_div(s.width, kThreads);
  // Every block takes as many items, and a smaller grid has a faster barrier.
  const dim3 grid(
      ceil_div(items, ceil_div(items, resident_blocks(kernel, kThreads, gpu, context.stream))));
  launch_resident("the network kernel", kernel, {grid, kThreads}, context.stream, s, r, ring,
                  survey);
}

}  // namespace

void run_network(const Sequence& s, const Recurrence& r, const Gpu& gpu, const Context& context) {
  dispatch_dtype(s.dtype, [&]<typename T>(Type<T>) {
    (s.rule.fits(2) ? start<T, 2> : start<T, kVariables>)(s, r, gpu, context);
  });
}

}  // namespace spmm::neuron
