// All steps of a recurrent layer in one persistent kernel.
//
// An item is one batch row's slab of neurons. At each step the resident blocks take the items in
// turn: they list the row's last spikes, sum those rows of the weights (gather.cuh), and update the
// neurons. Spikes pass between blocks as words of 32 bits tagged with their step, which readers
// poll. Two sets of words are enough, as a block writes a step's words only once it has seen all
// those of the step before.
//
// Bound by the latency of that exchange at a small batch, and then by reading the weights. Needs
// all its blocks on the chip together, at least one step, and fewer than 2^31 steps and neurons in
// a row.
#include "kernels/common/launch.cuh"
#include "kernels/csr/matrix.cuh"
#include "kernels/neuron/kernels.h"
#include "kernels/spike/gather.cuh"

namespace spmm::neuron {
namespace {

using spike::EventList, spike::SlabSum;
using spike::kChunk, spike::kPerThread, spike::kThreads, spike::kWarps;

struct Exchange {
  uint64_t* words;  // [2][batch][row_words]; zeros at the start
  int64_t batch;
  int row_words;

  __device__ uint64_t* row(int step, int64_t index) const {
    return words + (step % 2 * batch + index) * row_words;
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

// Does the work of SlabSum for CSR weights. Warps take the events in turn, and each adds the
// entries that fall in the slab to totals of its own.
template <typename T>
class SparseSlabSum {
 public:
  using Scalar = Accumulator<T>;
  using Exchange = Scalar[kWarps][kThreads];

  __device__ SparseSlabSum(const csr::Problem& weight, int first_column, int slab, Exchange& totals)
      : a_(weight, 0),
        first_column_(first_column),
        slab_(slab),
        totals_(totals),
        own_(totals[threadIdx.x / kWarp]) {
    for (int i = threadIdx.x % kWarp; i < slab; i += kWarp) own_[i] = 0;
  }

  template <typename Value>
  __device__ void add(const EventList& list, int events, int first_input, Value&&) {
    const int lane = lane_index();
    for (int first = threadIdx.x / kWarp; first < events; first += kThreads) {
      const int own = first + lane * kWarps;
      const csr::Span span = own < events ? a_.span(first_input + list.inputs[own]) : csr::Span{};
      // Touching every row at once brings them into L1 together.
      if (span.length() > 0)
        a_.with_cursor(span.begin, [](auto cursor) { cursor.prefetch_near(); });
      for (int i = 0; i < kWarp && first + i * kWarps < events; ++i) {
        add_row({__shfl_sync(kAllLanes, span.begin, i), __shfl_sync(kAllLanes, span.end, i)});
      }
    }
  }

  __device__ Scalar finish(int /*inputs*/) {
    a_.report();
    __syncthreads();
    Scalar sum = 0;
    if (threadIdx.x >= slab_) return sum;
    for (const auto& of_warp : totals_) sum += of_warp[threadIdx.x];
    return sum;
  }

 private:
  __device__ void add_row(csr::Span span) {
    const int lane = lane_index();
    for (int64_t first = span.begin; first < span.end; first += kWarp) {
      typename csr::Matrix<T>::Entry entry{-1, 0};
      if (first + lane < span.end) entry = a_.entry_at(first + lane);
      const auto place = static_cast<unsigned>(entry.column - first_column_);
      if (!__any_sync(kAllLanes, place < slab_)) continue;
      // Lanes with the same column take turns.
      const unsigned before = __match_any_sync(kAllLanes, min(place, slab_)) & ~(kAllLanes << lane);
      const int turn = place < slab_ ? __popc(before) : -1;
      for (int each = warp_max(turn); each >= 0; --each) {
        if (turn == each) own_[place] += entry.weight;
        __syncwarp();
      }
    }
  }

  csr::Matrix<T> a_;
  int first_column_;
  unsigned slab_;
  Exchange& totals_;
  Scalar* own_;
};

// Lists the spikes before `step` in a chunk of a row. The whole block calls this.
__device__ int list_spikes(const Sequence& s, const Recurrence& r, const Exchange& exchange,
                           int step, int64_t row, int first, EventList& list) {
  const int own = first + threadIdx.x * kPerThread;
  uint32_t bits = 0;
  if (step > 0 && own < s.width) {
    bits = exchange.await(step - 1, row, own / kWarp) >> own % kWarp & 0xffff;
  } else if (step == 0 && r.first_spikes != nullptr) {
    for (int i = 0; i < kPerThread && own + i < s.width; ++i) {
      bits |= uint32_t{r.first_spikes[row * s.width + own + i]} << i;
    }
  }
  auto [place, events] = list.make_room(__popc(bits));
  for (; bits != 0; bits &= bits - 1) list.inputs[place++] = own - first + __ffs(bits) - 1;
  __syncthreads();
  return events;
}

// N is the number of columns that a lane reads of dense weights, or 0 for CSR.
template <typename T, int N>
__global__ void __launch_bounds__(kThreads, sizeof(T) == 4 ? 4 : 2)
    recurrent_kernel(const __grid_constant__ Sequence s, const __grid_constant__ Recurrence r,
                     const Rule<Accumulator<T>> rule, const Exchange exchange, int slab) {
  using Scalar = Accumulator<T>;
  using Summer = std::conditional_t<N == 0, SparseSlabSum<T>, SlabSum<T, N == 0 ? 1 : N>>;
  __shared__ EventList list;
  __shared__ typename Summer::Exchange totals;
  const int width = static_cast<int>(s.width);
  const auto batch = static_cast<unsigned>(s.batch);
  const unsigned items = batch * ((width + slab - 1) / slab);
  auto* membranes = static_cast<Scalar*>(s.membranes);

#pragma unroll 1
  for (int step = 0; step < s.steps; ++step) {
#pragma unroll 1
    for (unsigned item = blockIdx.x; item < items; item += gridDim.x) {
      const int64_t row = item % batch;
      const int first_column = item / batch * slab;
      const int column = first_column + threadIdx.x;
      const int64_t neuron = row * width + column;
      const bool has_neuron = threadIdx.x < slab && column < width;
      // These are on their way while the spikes are awaited.
      T input{};
      Scalar v = rule.resting(), beta = 0, threshold = 0, bias = 0;
      if (has_neuron) {
        input = static_cast<const T*>(
            s.x.data)[step * s.x.batch_stride + row * s.x.row_stride + column * s.x.col_stride];
        const auto* before = step > 0 ? membranes : static_cast<const Scalar*>(s.first_membranes);
        if (before != nullptr) v = before[neuron];
        beta = s.beta.at<Scalar>(neuron);
        threshold = s.threshold.at<Scalar>(neuron);
        bias = s.bias.at<Scalar>(neuron);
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
        const int events = list_spikes(s, r, exchange, step, row, first, list);
        sum.add(list, events, first, [](int) { return Scalar{1}; });
      }
      const Scalar current = widen(input) + (sum.finish(width) + bias);
      const bool fired = has_neuron && rule.step(v, current, beta, threshold);
      const uint32_t bits = __ballot_sync(kAllLanes, fired);
      if (!has_neuron) continue;

      if (threadIdx.x % kWarp == 0) exchange.publish(step, row, column / kWarp, bits);
      membranes[neuron] = v;
      if (step + 1 == s.steps) r.last_spikes[neuron] = fired;
      const int64_t place = step * s.batch * width + neuron;
      if (s.trace != nullptr) static_cast<Scalar*>(s.trace)[place] = v;
      if (s.spikes != nullptr) {
        static_cast<T*>(s.spikes)[place] = narrow<T>(Scalar(fired));
      } else if (step == 0 || fired) {
        s.count(neuron, fired, step == 0);
      }
    }
  }
}

template <typename T, int N>
void start(const Sequence& s, const Recurrence& r, const Gpu& gpu, void* scratch,
           cudaStream_t stream) {
  const auto kernel = recurrent_kernel<T, N>;
  int per_multiprocessor = 0;
  check_cuda(
      cudaOccupancyMaxActiveBlocksPerMultiprocessor(&per_multiprocessor, kernel, kThreads, 0),
      "sizing the recurrent kernel");
  const int64_t resident = int64_t{per_multiprocessor} * gpu.multiprocessors;
  // Every slab of CSR weights goes through the whole of each row, so those are as wide as can be.
  int slab = N == 0 ? kThreads : spike::slab_columns(s.batch, s.width, N, gpu);
  if (slab < kThreads && s.batch * ceil_div(s.width, slab) > resident) slab *= 2;
  const dim3 grid(std::min(s.batch * ceil_div(s.width, slab), resident));
  const Exchange exchange{static_cast<uint64_t*>(scratch), s.batch,
                          static_cast<int>(ceil_div(s.width, kWarp))};
  check_cuda(cudaMemsetAsync(scratch, 0, recurrent_scratch_bytes(s), stream), "clearing scratch");
  launch_resident("the recurrent kernel", kernel, {grid, kThreads}, stream, s, r,
                  s.rule.as<Accumulator<T>>(), exchange, slab);
}

}  // namespace

int64_t recurrent_scratch_bytes(const Sequence& s) {
  return 2 * s.batch * ceil_div(s.width, kWarp) * int64_t{sizeof(uint64_t)};
}

void run_recurrent(const Sequence& s, const Recurrence& r, const Gpu& gpu, void* scratch,
                   cudaStream_t stream) {
  spike::dispatch_columns(s.dtype, r.dense, s.width, [&]<typename T>(Type<T>, auto columns) {
    (r.dense.data == nullptr ? start<T, 0> : start<T, columns.value>)(s, r, gpu, scratch, stream);
  });
}

}  // namespace spmm::neuron
