// The event kernel: a thread block for each row of spikes and slab of columns; see gather.cuh.
//
// Every block searches its row itself, so one launch does it all. Rows vary fastest, and so share a
// slab's weights in L2. Bound by latency for a few events, and then by reading the weights. The
// operands may have any strides. All blocks look at the same sample of the spikes, and so agree on
// whether to go on as in crowded.cuh.
#include "kernels/common/launch.cuh"
#include "kernels/spike/crowded.cuh"
#include "kernels/spike/kernels.h"

namespace spmm::spike {
namespace {

// Loads this thread's spikes of the chunk that starts at input `first`. Those past the row's end
// read as zero. If it `samples`, it gives whether this thread's spike of the sample fired.
template <typename Spike, typename T>
__device__ bool load_spikes(const Problem& p, int64_t row, int first, bool samples,
                            T (&values)[kPerThread]) {
  const auto* spikes = static_cast<const Spike*>(p.spikes.data);
  Spike sampled{};
  if (samples) {  // these two factors spread the threads evenly over a rectangle
    sampled = spikes[__umulhi(threadIdx.x * 0xc13fa9a9u, gridDim.x) * p.spikes.row_stride +
                     __umulhi(threadIdx.x * 0x91e10da5u, p.inner) * p.spikes.col_stride];
  }
  first += threadIdx.x;
  const Spike* source = spikes + row * p.spikes.row_stride + first * p.spikes.col_stride;
  Spike loaded[kPerThread] = {};
#pragma unroll
  for (int i = 0; i < kPerThread; ++i, source += kThreads * p.spikes.col_stride) {
    if (i * kThreads < p.inner - first) loaded[i] = *source;
  }
#pragma unroll
  for (int i = 0; i < kPerThread; ++i) values[i] = spike_as(loaded[i], Type<T>{});
  return widen(spike_as(sampled, Type<T>{})) != 0;
}

// It turns to patches where more than `most_fired` of the sample have fired.
template <typename T, int N>
__global__ void __launch_bounds__(kThreads, sizeof(T) == 8 ? 2 : 4)
    events_kernel(const __grid_constant__ Problem p, int slab,
                  const __grid_constant__ Patches patches, int most_fired) {
  __shared__ EventList list;
  __shared__ __align__(kVectorBytes) T values[kChunk];
  __shared__ typename SlabSum<T, N>::Exchange exchange;
  await_previous_kernel();
  admit_next_kernel();

  const int64_t row = blockIdx.x;
  bool samples = sizeof(T) > 2 && most_fired < kThreads;
  for (int64_t column = int64_t{blockIdx.y} * slab; column < p.width; column += gridDim.y * slab) {
    const int64_t own = column + threadIdx.x;
    const bool stores = threadIdx.x < slab && own < p.width;
    T bias{};
    if (stores && p.bias.data != nullptr)
      bias = static_cast<const T*>(p.bias.data)[own * p.bias.col_stride];
    SlabSum<T, N> sum(p.weight, column, slab, p.width, exchange);
    for (int first = 0; first < p.inner; first += kChunk) {
      T found[kPerThread];
      const bool fired = p.spikes_are_bytes ? load_spikes<uint8_t>(p, row, first, samples, found)
                                            : load_spikes<T>(p, row, first, samples, found);
      if constexpr (sizeof(T) > 2) {
        if (samples && __syncthreads_count(fired) > most_fired) {
          return multiply_in_patches<T, (N > 1)>(p, patches, values);
        }
      }
      samples = false;
      int count = 0;
#pragma unroll
      for (const T value : found) count += widen(value) != 0;
      auto [place, events] = list.make_room(count);
#pragma unroll
      for (int i = 0; i < kPerThread; ++i) {
        if (widen(found[i]) == 0) continue;
        list.inputs[place] = i * kThreads + threadIdx.x;
        values[place++] = found[i];
      }
      __syncthreads();
      sum.add(list, events, first, [&](int event) { return widen(values[event]); });
    }
    const Pack<Accumulator<T>, 1> total{sum.finish(p.inner) + widen(bias)};
    if (stores)
      static_cast<T*>(p.out)[row * p.width + own] = narrow<T>(activated(p.activation, total).at[0]);
    __syncthreads();
  }
}

}  // namespace

void run_events(const Problem& p, const Gpu& gpu, cudaStream_t stream) {
  dispatch_columns(p.dtype, p.weight, p.width, [&]<typename T>(Type<T>, auto columns) {
    const int slab = slab_columns(p.batch, p.width, gpu);
    const Patches patches = choose_patches(p, gpu);
    const dim3 grid(p.batch, std::min(ceil_div(p.width, slab), kMaxGridYZ));
    launch("the event kernel", events_kernel<T, columns.value>, {grid, kThreads}, stream, p, slab,
           patches, static_cast<int>(patches.rate * kThreads));
  });
}

}  // namespace spmm::spike
