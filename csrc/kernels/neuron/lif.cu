// Runs all steps of independent neurons: a thread keeps a vector of membranes in registers, and
// loads several steps ahead. Bound by device memory, or for few neurons by its latency. The input
// may have any strides. On an H100, 100 steps of 256 x 4096 neurons run at 91% of a copy's speed in
// float32.
#include "kernels/common/launch.cuh"
#include "kernels/common/numeric.cuh"
#include "kernels/neuron/kernels.h"

namespace spmm::neuron {
namespace {

constexpr int kThreads = 128;  // an estimate

template <typename T, int N, bool kTraces>
__global__ void __launch_bounds__(kThreads)
    lif_kernel(const __grid_constant__ Sequence s, const Rule<Accumulator<T>> rule) {
  using Scalar = Accumulator<T>;
  constexpr int kInFlight = N == 1 ? 16 : 4;  // steps loaded ahead; an estimate
  await_previous_kernel();
  admit_next_kernel();
  const int64_t neurons = s.batch * s.width;
  const int64_t first = (int64_t{blockIdx.x} * kThreads + threadIdx.x) * N;
  if (first >= neurons) return;

  Scalar v[N], beta[N], threshold[N], bias[N];
  T gain[N];
  unsigned counts[N] = {};
#pragma unroll
  for (int i = 0; i < N; ++i) {
    v[i] = s.first_membranes ? static_cast<const Scalar*>(s.first_membranes)[first + i]
                             : rule.resting();
    beta[i] = s.beta.at<Scalar>(first + i);
    threshold[i] = s.threshold.at<Scalar>(first + i);
    bias[i] = s.bias.at<Scalar>(first + i);
    gain[i] = narrow<T>(s.gain.at<Scalar>(first + i));
  }
  const T* x = static_cast<const T*>(s.x.data) + first / s.width * s.x.row_stride +
               first % s.width * s.x.col_stride;
  T* target = static_cast<T*>(s.spikes) + first;

#pragma unroll 1
  for (int left = s.steps; left > 0; left -= kInFlight) {
    Pack<T, N> inputs[kInFlight];
#pragma unroll
    for (int t = 0; t < kInFlight; ++t, x += s.x.batch_stride) {
      if (t < left) inputs[t] = load_streaming<Pack<T, N>>(x);
    }
#pragma unroll
    for (int t = 0; t < kInFlight; ++t, target += neurons) {
      if (t >= left) break;
      Pack<T, N> spikes;
#pragma unroll
      for (int i = 0; i < N; ++i) {
        const bool fired = rule.step(v[i], widen(inputs[t].at[i]) + bias[i], beta[i], threshold[i]);
        spikes.at[i] = fired ? gain[i] : narrow<T>(0);
        counts[i] += fired;
      }
      if (s.spikes != nullptr) store_streaming(target, spikes);
      if constexpr (kTraces) {
        Scalar* trace = static_cast<Scalar*>(s.trace) + (s.steps - left + t) * neurons + first;
#pragma unroll
        for (int i = 0; i < N; ++i) trace[i] = v[i];
      }
    }
  }
#pragma unroll
  for (int i = 0; i < N; ++i) {
    static_cast<Scalar*>(s.membranes)[first + i] = v[i];
    if (s.counts != nullptr) s.count(first + i, counts[i], true);
  }
}

template <typename T, int N>
void start(const Sequence& s, cudaStream_t stream) {
  const dim3 grid(ceil_div(s.batch * s.width, int64_t{kThreads} * N));
  const auto kernel = s.trace != nullptr ? lif_kernel<T, N, true> : lif_kernel<T, N, false>;
  launch("the lif kernel", kernel, {grid, kThreads}, stream, s, s.rule.as<Accumulator<T>>());
}

}  // namespace

void run_lif(const Sequence& s, const Gpu& gpu, cudaStream_t stream) {
  dispatch_dtype(s.dtype, [&]<typename T>(Type<T>) {
    constexpr int N = sizeof(T) == 8 ? 2 : 4;
    // A thread takes several neurons once each multiprocessor has 1024 of them (an estimate).
    const bool has_enough = s.batch * s.width >= int64_t{gpu.multiprocessors} * 1024;
    (has_enough && has_vector_rows(s.x, s.width, s.dtype) ? start<T, N> : start<T, 1>)(s, stream);
  });
}

}  // namespace spmm::neuron
