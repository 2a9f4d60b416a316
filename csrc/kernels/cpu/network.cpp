// A recurrent network with sparse weights on the CPU, which reads only the rows that fire.
//
// A thread owns a part of one batch row's neurons. At each step it adds what arrives for them, in
// float64 and in the order of the senders, so the bits do not depend on the number of threads. It
// then updates them, and lists those that fired.
#include <ATen/Parallel.h>

#include <atomic>

#include "kernels/cpu/fired_rows.h"
#include "kernels/cpu/lif.h"
#include "kernels/cpu/neurons.h"

namespace spmm::cpu {
namespace {

template <typename T>
class Network {
 public:
  Network(const neuron::Sequence& s, const neuron::Recurrence& r)
      : s_(s),
        r_(r),
        shared_(s),
        runs_(all_runs<T>(s, shared_)),
        parts_(std::clamp<int64_t>(s.width / kUpdatesForThread, 1,
                                   ceil_div(at::get_num_threads(), s.batch))),
        lag_(r.delays.data == nullptr ? r.delay : 1),
        slots_(std::min<int64_t>(r.delay - lag_ + 1, s.steps)),
        sums_(slots_ * s.neurons()),
        fired_((std::min(lag_, s.steps) + 1) * s.batch * parts_) {}

  bool run() {
    const int64_t grain = ceil_div(kUpdatesForThread / 4, s_.width / parts_);
    std::atomic<bool> is_valid = true;
    for (int64_t now = lag_ - r_.delay; now < s_.steps && is_valid; ++now) {
      at::parallel_for(0, s_.batch * parts_, grain, [&](int64_t begin, int64_t end) {
        for (int64_t task = begin; task < end; ++task) {
          if (!receive(now - lag_, task / parts_, task % parts_)) is_valid = false;
          if (now >= 0) update(now, task / parts_, task % parts_);
        }
      });
    }
    return is_valid;
  }

 private:
  using Scalar = Accumulator<T>;

  int64_t first_run(int64_t part) const { return ceil_div(s_.width, kRun) * part / parts_; }

  std::vector<int>& fired(int64_t step, int64_t row, int64_t part) {
    return fired_[(step * s_.batch * parts_ + row * parts_ + part) % fired_.size()];
  }

  // Adds the rows of those that fired at a step to the sums of the part.
  bool receive(int64_t sent, int64_t row, int64_t part) {
    const Columns own{first_run(part) * kRun, std::min(first_run(part + 1) * kRun, s_.width)};
    double* sums = sums_.data() + row * s_.width;
    const auto add = [&](std::span<const int> senders) {
      if (r_.delays.data == nullptr) {
        return for_entries<T>(r_.sparse, senders, own,
                              [&](int, int64_t, int64_t to, Scalar weight) { sums[to] += weight; });
      }
      const int64_t slot = (sent % slots_ + slots_) % slots_;
      return for_entries<T>(
          r_.sparse, senders, own, [&](int, int64_t at, int64_t to, Scalar weight) {
            const int64_t delay = index_at(r_.delays, at);
            if (sent + delay < 0 || sent + delay >= s_.steps) return;
            const int64_t ahead = sent < 0 ? sent + delay : slot + delay;
            sums[(ahead < slots_ ? ahead : ahead - slots_) * s_.neurons() + to] += weight;
          });
    };
    if (sent >= 0) {
      for (int64_t from = 0; from < parts_; ++from) {
        if (!add(fired(sent, row, from))) return false;
      }
      return true;
    }
    if (r_.first_spikes == nullptr) return true;
    const bool* spikes = r_.first_spikes + (r_.delay + sent) * s_.neurons() + row * s_.width;
    std::vector<int> senders;
    for (int i = 0; i < s_.width; ++i) {
      if (spikes[i]) senders.push_back(i);
    }
    return add(senders);
  }

  void update(int64_t now, int64_t row, int64_t part) {
    std::vector<int>& list = fired(now, row, part);
    list.clear();
    bool* kept = r_.kept(s_, now);
    typename Run<T>::Fired flags;
    std::array<Scalar, kRun> feedback;  // NOLINT(*-member-init)
    for (int64_t i = first_run(part); i < first_run(part + 1); ++i) {
      const Run<T>& run = runs_[row * first_run(parts_) + i];
      double* sums = sums_.data() + now % slots_ * s_.neurons() + run.first();
      std::copy_n(sums, run.size(), feedback.begin());
      std::fill_n(sums, run.size(), 0.0);
      run.step(now, feedback.data(), flags);
      run.for_fired(flags,
                    [&](int64_t place) { list.push_back(static_cast<int>(i * kRun + place)); });
      if (kept != nullptr) std::memcpy(kept + run.first(), flags.data(), run.size());
    }
  }

  const neuron::Sequence& s_;
  const neuron::Recurrence& r_;
  SharedParameters<Scalar> shared_;
  std::vector<Run<T>> runs_;
  int64_t parts_;  // of a batch row
  int64_t lag_;    // after which a spike's row is read: its one delay, or else the next step
  int64_t slots_;
  std::vector<double> sums_;             // slots x batch x width, a ring over the steps
  std::vector<std::vector<int>> fired_;  // for each part of each row, a ring over the steps
};

}  // namespace

bool run_network(const neuron::Sequence& s, const neuron::Recurrence& r) {
  return dispatch_element(s.dtype, [&]<typename T>(T) { return Network<T>(s, r).run(); });
}

}  // namespace spmm::cpu
