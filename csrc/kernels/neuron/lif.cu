// Runs all steps of independent neurons: a thread keeps the state of a few in registers, and loads
// several steps ahead. Bound by device memory, or for few neurons by its latency. The input may
// have any strides.
#include "kernels/common/launch.cuh"
#include "kernels/common/numeric.cuh"
#include "kernels/neuron/kernels.h"

namespace spmm::neuron {
namespace {

constexpr int kThreads = 128;  // an estimate

// What a launch needs of the parameters. Reading it from `Sequence` would miss the cache of
// constants once for every two of them.
template <typename Scalar>
struct Summary {
  Scalar numbers[kParameters];
  unsigned tensors = 0;  // a bit for each that is one
  unsigned varying;

  explicit Summary(const Sequence& s) : varying(s.varying()) {
    for (int i = 0; i < kParameters; ++i) {
      numbers[i] = s.parameters[i].number<Scalar>();
      tensors |= unsigned{s.parameters[i].data != nullptr} << i;
    }
  }
};

// Only with `kExtras` does it look for traces, flags, input events and a scale, and may other
// parameters than kUsualTensors differ between neurons. That saves registers.
template <typename T, int N, int kCount, bool kExtras>
__global__ void __launch_bounds__(kThreads, sizeof(T) < 8 && kCount == 1 ? 8 : 0)
    lif_kernel(const __grid_constant__ Sequence s,
               const __grid_constant__ Summary<Accumulator<T>> summary) {
  using Scalar = Accumulator<T>;
  constexpr int kInFlight = N > 1 ? 4 : kExtras ? 8 : 16;  // steps loaded ahead; an estimate
  const int64_t neurons = s.neurons();
  const int64_t first = (int64_t{blockIdx.x} * kThreads + threadIdx.x) * N;
  const T* x = pinned(static_cast<const T*>(s.x.data) + first / s.width * s.x.row_stride +
                      first % s.width * s.x.col_stride);
  await_previous_kernel();
  admit_next_kernel();
  if (first >= neurons) return;

  // A short call mostly waits for its instructions, so this start has few branches.
  Parameters<Scalar> p[N];
#pragma unroll
  for (int j = 0; j < kParameters; ++j) {
    for (int i = 0; i < N; ++i) p[i][j] = !kExtras && j == kScale ? 1 : summary.numbers[j];
  }
  if (summary.tensors != 0) {
#pragma unroll
    for (int j = 0; j < kParameters; ++j) {
      if ((summary.tensors >> j & 1) == 0 || (!kExtras && j == kScale)) continue;
      const Scalar shared = *static_cast<const Scalar*>(s.parameters[j].data);
      for (int i = 0; i < N; ++i) p[i][j] = shared;
    }
  }
  if (summary.varying != 0) {
#pragma unroll
    for (int j = 0; j < kParameters; ++j) {
      if ((summary.varying >> j & 1) == 0 || (!kExtras && (kUsualTensors >> j & 1) == 0)) continue;
      for (int i = 0; i < N; ++i) p[i][j] = s.parameters[j].at<Scalar>(first + i);
    }
  }
  Scalar state[N][kCount];
#pragma unroll
  for (int v = 0; v < kCount; ++v) {
    const auto* from = static_cast<const Scalar*>(s.first[v]);
    for (int i = 0; i < N; ++i) {
      state[i][v] = s.rests_at_reset_value(v) ? p[i][kResetValue] : 0;
      if (from != nullptr) state[i][v] = from[first + i];
    }
  }
  unsigned counts[N] = {};
  int64_t place = first;

#pragma unroll 1
  for (int left = s.steps; left > 0; left -= kInFlight) {
    Pack<T, N> inputs[kInFlight];
#pragma unroll
    for (int t = 0; t < kInFlight; ++t, x += s.x.batch_stride) {
      if (t < left) inputs[t] = load_streaming<Pack<T, N>>(x);
    }
#pragma unroll
    for (int t = 0; t < kInFlight; ++t, place += neurons) {
      if (t >= left) break;
      Pack<T, N> spikes;
#pragma unroll
      for (int i = 0; i < N; ++i) {
        Scalar input = widen(inputs[t].at[i]);
        if constexpr (kExtras && N == 1) input += s.events.at<Scalar>(s.steps - left + t, first);
        const bool fired = step(s.rule, p[i], state[i], drive(p[i], input, Scalar{}));
        spikes.at[i] = narrow<T>(fired ? p[i][kGain] : 0);
        counts[i] += fired;
        if constexpr (kExtras) {
          s.trace(state[i], place + i);
          if (s.flags != nullptr) s.flags[place + i] = fired;
        }
      }
      if (s.spikes != nullptr) store_streaming(static_cast<T*>(s.spikes) + place, spikes);
    }
  }
#pragma unroll
  for (int i = 0; i < N; ++i) s.store_state(state[i], first + i);
  if (s.counts == nullptr) return;
#pragma unroll
  for (int i = 0; i < N; ++i) s.count(first + i, counts[i], true);
}

template <typename T, int N>
auto kernel_for(const Sequence& s) {
  if constexpr (N == 1) {
    if (!s.rule.fits(2)) return lif_kernel<T, N, kVariables, true>;
  }
  const bool has_scale = s.parameters[kScale].data != nullptr || s.parameters[kScale].value != 1;
  if (has_scale || (s.varying() & ~kUsualTensors) != 0 || s.traces[kMembrane] != nullptr ||
      s.flags != nullptr || s.events.starts != nullptr) {
    return lif_kernel<T, N, 2, true>;
  }
  return s.rule.fits(1) ? lif_kernel<T, N, 1, false> : lif_kernel<T, N, 2, false>;
}

template <typename T, int N>
void start(const Sequence& s, cudaStream_t stream) {
  const dim3 grid(ceil_div(s.neurons(), int64_t{kThreads} * N));
  launch("the lif kernel", kernel_for<T, N>(s), {grid, kThreads}, stream, s,
         Summary<Accumulator<T>>(s));
}

}  // namespace

void run_lif(const Sequence& s, const Gpu& gpu, cudaStream_t stream) {
  dispatch_dtype(s.dtype, [&]<typename T>(Type<T>) {
    constexpr int N = sizeof(T) == 8 ? 2 : 4;
    // A thread takes several neurons once each multiprocessor has 1024 of them (an estimate).
    const bool has_enough = s.neurons() >= int64_t{gpu.multiprocessors} * 1024;
    const bool takes_several = has_enough && s.rule.fits(2) && s.events.starts == nullptr &&
                               has_vector_rows(s.x, s.width, s.dtype);
    (takes_several ? start<T, N> : start<T, 1>)(s, stream);
  });
}

}  // namespace spmm::neuron
