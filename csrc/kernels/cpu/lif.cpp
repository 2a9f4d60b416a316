// Independent neurons, which threads take through all the steps a run at a time; and a recurrent
// layer with dense weights, which goes step by step.
#include "kernels/cpu/lif.h"

#include <memory>
#include <utility>

#include "kernels/cpu/neurons.h"

namespace spmm::cpu {
namespace {

// A run ends with its batch row, so where the input allows it all rows count as one.
neuron::Sequence as_one_row(neuron::Sequence s) {
  if (s.width == 1) s.x.col_stride = s.x.row_stride;
  if (s.x.row_stride == s.width * s.x.col_stride) s.width *= std::exchange(s.batch, 1);
  return s;
}

}  // namespace

void run_lif(const neuron::Sequence& given) {
  const neuron::Sequence s = as_one_row(given);
  dispatch_element(s.dtype, [&]<typename T>(T) {
    const SharedParameters<Accumulator<T>> shared(s);
    const int64_t grain = ceil_div(kUpdatesForThread, std::min(kRun, s.width) * s.steps);
    watched_for(s.batch * ceil_div(s.width, kRun), grain,
                [&](int64_t begin, int64_t end, Meter& meter) {
                  typename Run<T>::Fired fired;
                  for (int64_t i = begin; i < end; ++i) {
                    const Run<T> run(s, shared, i);
                    for (int64_t now = 0; now < s.steps; ++now) {
                      run.step(now, nullptr, fired);
                      meter.add(kUpdateCost * kRun);
                    }
                  }
                });
  });
}

void run_recurrent(const neuron::Sequence& given, const neuron::Recurrence& r,
                   const std::function<const void*(const bool*)>& feedback) {
  const neuron::Sequence s = as_one_row(given);
  dispatch_element(s.dtype, [&]<typename T>(T) {
    const SharedParameters<Accumulator<T>> shared(s);
    const std::vector<Run<T>> runs = all_runs<T>(s, shared);
    const auto ring = std::make_unique<bool[]>(r.delay * s.neurons());
    if (r.first_spikes != nullptr) std::copy_n(r.first_spikes, r.delay * s.neurons(), ring.get());
    Watch watch;
    Meter meter(watch);
    for (int64_t now = 0; now < s.steps; ++now) {
      meter.add(s.neurons() * given.width + kStepCost);
      bool* spikes = ring.get() + now % r.delay * s.neurons();
      const auto* added = static_cast<const Accumulator<T>*>(feedback(spikes));
      const int64_t grain = kUpdatesForThread / std::min(kRun, s.width);
      at::parallel_for(0, std::ssize(runs), grain, [&](int64_t begin, int64_t end) {
        typename Run<T>::Fired fired;
        for (int64_t i = begin; i < end; ++i) {
          runs[i].step(now, added + runs[i].first(), fired);
          std::memcpy(spikes + runs[i].first(), fired.data(), runs[i].size());
        }
      });
      if (bool* kept = r.kept(s, now)) std::copy_n(spikes, s.neurons(), kept);
    }
  });
}

}  // namespace spmm::cpu
