// Leaky integrate-and-fire neurons on the CPU. Threads take runs of neurons within a batch row
// through all the steps, in loops that the compiler can vectorise. The input may have any strides.
#include "kernels/cpu/lif.h"

#include <ATen/OpMathType.h>
#include <ATen/Parallel.h>
#include <c10/util/BFloat16.h>
#include <c10/util/Half.h>

#include <algorithm>

namespace spmm::cpu {
namespace {

constexpr int64_t kRun = 256;  // neurons whose state a thread keeps at a time; an estimate

template <typename T>
void run_neurons(const neuron::Sequence& s, Steps steps, const void* feedback, bool* last_spikes,
                 int64_t row, int64_t column) {
  using Scalar = at::opmath_type<T>;
  const neuron::Rule<Scalar> rule = s.rule.as<Scalar>();
  const int64_t count = std::min(kRun, s.width - column);
  const int64_t first = row * s.width + column;
  const auto own = [&](const void* all) { return static_cast<const Scalar*>(all) + first; };
  const void* before = steps.first > 0 ? s.membranes : s.first_membranes;

  std::array<Scalar, kRun> v, beta, threshold, added, gain, input;  // NOLINT(*-member-init)
  std::array<unsigned, kRun> fired{}, counts{};
  for (int64_t i = 0; i < count; ++i) {
    v[i] = before != nullptr ? own(before)[i] : rule.resting();
    beta[i] = s.beta.at<Scalar>(first + i);
    threshold[i] = s.threshold.at<Scalar>(first + i);
    added[i] = (feedback != nullptr ? own(feedback)[i] : 0) + s.bias.at<Scalar>(first + i);
    gain[i] = s.gain.at<Scalar>(first + i);
  }
  for (int64_t step = steps.first; step < steps.end; ++step) {
    const T* x = static_cast<const T*>(s.x.data) + step * s.x.batch_stride + row * s.x.row_stride +
                 column * s.x.col_stride;
    for (int64_t i = 0; i < count; ++i)
      input[i] = static_cast<Scalar>(x[i * s.x.col_stride]) + added[i];
    for (int64_t i = 0; i < count; ++i) {
      fired[i] = rule.step(v[i], input[i], beta[i], threshold[i]) ? 1 : 0;
      counts[i] += fired[i];
    }
    const int64_t place = step * s.batch * s.width + first;
    if (s.trace != nullptr) std::copy_n(v.begin(), count, static_cast<Scalar*>(s.trace) + place);
    if (s.spikes == nullptr) continue;
    T* spikes = static_cast<T*>(s.spikes) + place;
    for (int64_t i = 0; i < count; ++i) spikes[i] = static_cast<T>(fired[i] != 0 ? gain[i] : 0);
  }
  std::copy_n(v.begin(), count, static_cast<Scalar*>(s.membranes) + first);
  if (s.counts != nullptr) {
    for (int64_t i = 0; i < count; ++i) s.count(first + i, counts[i], steps.first == 0);
  }
  if (last_spikes != nullptr) std::copy_n(fired.begin(), count, last_spikes + first);
}

}  // namespace

void run_lif(const neuron::Sequence& s, Steps steps, const void* feedback, bool* last_spikes) {
  const auto run = s.dtype == DType::kFloat64   ? run_neurons<double>
                   : s.dtype == DType::kFloat32 ? run_neurons<float>
                   : s.dtype == DType::kFloat16 ? run_neurons<c10::Half>
                                                : run_neurons<c10::BFloat16>;
  const int64_t runs = ceil_div(s.width, kRun);
  // A thread is woken for at least 2^15 updates of a neuron. An estimate.
  const int64_t grain = ceil_div(1 << 15, std::min(kRun, s.width) * (steps.end - steps.first));
  at::parallel_for(0, s.batch * runs, grain, [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i)
      run(s, steps, feedback, last_spikes, i / runs, i % runs * kRun);
  });
}

}  // namespace spmm::cpu
