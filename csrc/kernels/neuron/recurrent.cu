// All steps of a recurrent layer with dense weights, or a few sparse ones, in one persistent
// kernel.
//
// An item is one batch row's slab of neurons. At each step the resident blocks take the items in
// turn: they list the row's spikes of one delay ago, sum those rows of the weights (gather.cuh),
// and update the neurons. Spikes pass between blocks as words of 32 bits tagged with their step,
// which readers poll. Words for two delays are enough, as a block writes a step's words only once
// it has seen all those of one delay before.
//
// Bound by the latency of that exchange at a small batch, and then by reading the weights. Needs
// all its blocks on the chip together.
#include <bit>

#include "kernels/common/resident.cuh"
#include "kernels/neuron/kernels.h"
#include "kernels/neuron/record.cuh"
#include "kernels/spike/sparse_gather.cuh"

namespace spmm::neuron {
namespace {

using spike::EventList, spike::SlabSum, spike::SparseSlabSum;
using spike::kChunk, spike::kPerThread, spike::kThreads;

struct Exchange {
  uint64_t* words;  // [slots][batch][row_words]; zeros at the start
  unsigned slots;   // a power of two
  int64_t batch;
  int row_words;

  __device__ uint64_t* row(int step, int64_t index) const {
    return words + ((step & (slots - 1)) * batch + index) * row_words;
  }

  __device__ void publish(int step, int64_t index, int word, uint32_t bits) const {
    asm volatile("st.relaxed.gpu.u64 [%0], %1;" ::"l"(row(step, index) + word),
                 "l"((step + 1ull) << 32 | bits)
                 : "memory");
  }

  __device__ uint32_t await(int step, int64_t index, int word) const {
    uint64_t seen;
    do {
      asm volatile("ld.relaxed.gpu.u64 %0, [%1];"
                   : "=l"(seen)
                   : "l"(row(step, index) + word)
                   : "memory");
    } while (seen >> 32 != step + 1u);
    return static_cast<uint32_t>(seen);
  }
};

// Lists the spikes that arrive at `step` from a chunk of a row. The whole block calls this.
__device__ int list_spikes(const Sequence& s, const Recurrence& r, const Exchange& exchange,
                           int step, int64_t row, int first, EventList& list) {
  const int own = first + threadIdx.x * kPerThread;
  uint32_t bits = 0;
  if (step >= r.delay && own < s.width) {
    bits = exchange.await(step - r.delay, row, own / kWarp) >> own % kWarp & 0xffff;
  } else if (step < r.delay && r.first_spikes != nullptr) {
    const bool* spikes = r.first_spikes + step * s.neurons() + row * s.width;
#pragma unroll 1
    for (int i = 0; i < kPerThread && own + i < s.width; ++i)
      bits |= uint32_t{spikes[own + i]} << i;
  }
  auto [place, events] = list.make_room(__popc(bits));
  for (; bits != 0; bits &= bits - 1) list.inputs[place++] = own - first + __ffs(bits) - 1;
  __syncthreads();
  return events;
}

// N is the number of columns that a lane reads of dense weights, or 0 for CSR weights. Without all
// the variables it needs `is_lean`.
template <typename T, int N, int kCount>
__global__ void __launch_bounds__(kThreads, sizeof(T) < 8 && N < 8 && kCount < kVariables ? 4 : 2)
    recurrent_kernel(const __grid_constant__ Sequence s, const __grid_constant__ Recurrence r,
                     const Exchange exchange, int slab) {
  using Scalar = Accumulator<T>;
  using Summer = std::conditional_t<N == 0, SparseSlabSum<T>, SlabSum<T, N == 0 ? 1 : N>>;
  constexpr bool kIsLean = kCount < kVariables;
  __shared__ EventList list;
  __shared__ typename Summer::Exchange totals;
  const int width = static_cast<int>(s.width);
  const auto batch = static_cast<unsigned>(s.batch);
  const unsigned items = batch * ((width + slab - 1) / slab);
  const bool stays = items <= gridDim.x;  // with one item, which then never leaves the registers
  Parameters<Scalar> p = {};
  Scalar state[kCount] = {};

#pragma unroll 1
  for (int now = 0; now < s.steps; ++now) {
#pragma unroll 1
    for (unsigned item = blockIdx.x; item < items; item += gridDim.x) {
      const int64_t row = item % batch;
      const int first_column = item / batch * slab;
      const int column = first_column + threadIdx.x;
      const int64_t neuron = row * width + column;
      const bool has_neuron = threadIdx.x < slab && column < width;
      // These are on their way while the spikes are awaited.
      const T given = has_neuron ? load_global<T>(dense_input<T>(s, now, row, column)) : T{};
      if (has_neuron && (now == 0 || !stays)) {
        s.load_state(state, neuron, now == 0);
        for (int i = 0; i < kParameters; ++i) {
          if (!kIsLean || (kUsualTensors >> i & 1) != 0) p[i] = s.parameters[i].at<Scalar>(neuron);
        }
      }
      for (int i = 0; i < kParameters; ++i) {
        if (kIsLean && (kUsualTensors >> i & 1) == 0) p[i] = s.parameters[i].number<Scalar>();
      }

      __syncthreads();  // the last totals have been read
      Summer sum = [&] {
        if constexpr (N == 0) {
          return Summer(r.sparse, first_column, slab, totals);
        } else {
          return Summer(r.dense, first_column, slab, width, totals);
        }
      }();
      for (int first = 0; first < width; first += kChunk) {
        const int events = list_spikes(s, r, exchange, now, row, first, list);
        sum.add(list, events, first, [](int) { return Scalar{1}; });
      }
      const Scalar feedback = sum.finish(width);
      Scalar input = widen(given);
      if (!kIsLean && has_neuron) input += s.events.at<Scalar>(now, neuron);
      const bool fired = has_neuron && step(s.rule, p, state, drive(p, input, feedback));
      const uint32_t bits = __ballot_sync(kAllLanes, fired);
      if (!has_neuron) continue;

      if (threadIdx.x % kWarp == 0) exchange.publish(now, row, column / kWarp, bits);
      if (!stays || now + 1 == s.steps) s.store_state(state, neuron);
      s.trace(state, now * s.neurons() + neuron);
      record<T>(s, r, now, 1, neuron, fired);
    }
  }
}

template <typename T, int N, int kCount>
void start(const Sequence& s, const Recurrence& r, const Gpu& gpu, const Context& context) {
  const auto kernel = recurrent_kernel<T, N, kCount>;
  const int64_t resident = resident_blocks(kernel, kThreads, gpu, context.stream);
  // Every slab of CSR weights goes through the whole of each row, so those are as wide as can be.
  int slab = N == 0 ? kThreads : spike::slab_columns(s.batch, s.width, gpu);
  if (slab < kThreads && s.batch * ceil_div(s.width, slab) > resident) slab *= 2;
  const dim3 grid(std::min(s.batch * ceil_div(s.width, slab), resident));
  const auto slots = std::bit_ceil<unsigned>(std::min(2 * int64_t{r.delay}, s.steps));
  const int row_words = static_cast<int>(ceil_div(s.width, kWarp));
  const int64_t bytes = slots * s.batch * row_words * int64_t{sizeof(uint64_t)};
  const Exchange exchange{static_cast<uint64_t*>(context.allocate(bytes)), slots, s.batch,
                          row_words};
  check_cuda(cudaMemsetAsync(exchange.words, 0, bytes, context.stream), "clearing scratch");
  launch_resident("the recurrent kernel", kernel, {grid, kThreads}, context.stream, s, r, exchange,
                  slab);
}

// Whether it spares the registers for input events, and for unusual parameters that are tensors.
bool is_lean(const Sequence& s) {
  for (int i = 0; i < kParameters; ++i) {
    if (s.parameters[i].data != nullptr && (kUsualTensors >> i & 1) == 0) return false;
  }
  return s.rule.fits(2) && s.events.starts == nullptr;
}

}  // namespace

// On an H100, a step of 200 neurons takes 2.4 microseconds here and 4.2 in `run_network`, and one
// of 3000 with 110,000 entries 7.4 and 4.7.
bool is_small_network(const Sequence& s, const Recurrence& r) {
  return s.width <= 1024 && r.sparse.nnz <= 1 << 16 && r.delay == 1 && r.delays.data == nullptr &&
         s.rule.fits(1) && is_lean(s);
}

void run_recurrent(const Sequence& s, const Recurrence& r, const Gpu& gpu, const Context& context) {
  spike::dispatch_columns(s.dtype, r.dense, s.width, [&]<typename T>(Type<T>, auto columns) {
    constexpr int N = columns.value;
    if (r.dense.data == nullptr) return start<T, 0, 1>(s, r, gpu, context);
    if (!is_lean(s)) return start<T, N, kVariables>(s, r, gpu, context);
    (s.rule.fits(1) ? start<T, N, 1> : start<T, N, 2>)(s, r, gpu, context);
  });
}

}  // namespace spmm::neuron
