// A recurrent network with sparse weights on the CPU, which reads only the rows that fire.
//
// A step has two phases. First the rows of the neurons that fired are added up in float64; where
// they are many, threads share the senders, and each adds to a plane of sums of its own. Then each
// thread adds the planes for a part of one batch row's neurons, updates those, and lists the ones
// that fired. Bound by the latency of memory.
//
// Where a step has several planes, the second phase only reads them, and each is cleared by the
// thread that next adds to it. Lines that another core had cleared would come back one at a time,
// in random order, which between two dies of an EPYC costs all that a second thread gains.
#include <atomic>
#include <utility>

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
        planes_(1, std::vector<double>(slots_ * s.neurons())),
        fired_((std::min(lag_, s.steps) + 1) * s.batch * parts_) {}

  bool run() {
    Watch watch;
    Meter meter(watch);
    for (int64_t now = lag_ - r_.delay; now < s_.steps; ++now) {
      const double entries = entries_sent(now - lag_);
      meter.add(kUpdateCost * s_.neurons() + static_cast<int64_t>(entries) + kStepCost);
      // A plane pays once it spares its thread an entry for each neuron. With a ring it is too
      // large.
      const auto wanted =
          slots_ > 1 ? 1 : 1 + static_cast<int64_t>(entries / static_cast<double>(s_.neurons()));
      const int64_t planes = std::min(wanted, parts_), tasks = s_.batch * planes;
      while (std::ssize(planes_) < planes) planes_.emplace_back(s_.neurons());
      std::atomic<bool> is_valid = true;
      at::parallel_for(0, tasks, entries < kUpdatesForThread ? tasks : 1,
                       [&](int64_t begin, int64_t end) {
                         for (int64_t task = begin; task < end; ++task) {
                           if (!receive(now - lag_, task / planes, task % planes, planes))
                             is_valid = false;
                         }
                       });
      if (!is_valid) return false;
      had_planes_ = planes > 1;
      if (now < 0) continue;
      const int64_t grain = ceil_div(kUpdatesForThread / 4, s_.width / parts_);
      at::parallel_for(0, s_.batch * parts_, grain, [&](int64_t begin, int64_t end) {
        for (int64_t task = begin; task < end; ++task)
          update(now, task / parts_, task % parts_, planes);
      });
    }
    return true;
  }

 private:
  using Scalar = Accumulator<T>;

  // Threads add to their lists at the same time, so no two share a cache line.
  struct alignas(128) List {
    std::vector<int> neurons;
  };

  int64_t first_run(int64_t part) const { return ceil_div(s_.width, kRun) * part / parts_; }

  std::vector<int>& fired(int64_t step, int64_t row, int64_t part) {
    return fired_[(step * s_.batch * parts_ + row * parts_ + part) % fired_.size()].neurons;
  }

  // An estimate, from the mean length of a row.
  double entries_sent(int64_t step) {
    int64_t senders = 0;
    for (int64_t list = 0; list < s_.batch * parts_ && step >= 0; ++list) {
      senders += std::ssize(fired(step, list / parts_, list % parts_));
    }
    return static_cast<double>(senders) * static_cast<double>(r_.sparse.nnz) /
           static_cast<double>(s_.width);
  }

  // Adds a plane's share of the rows that fired at a step.
  bool receive(int64_t sent, int64_t row, int64_t plane, int64_t planes) {
    double* sums = planes_[plane].data() + row * s_.width;
    if (plane > 0 || had_planes_) std::fill_n(sums, s_.width, 0.0);
    const auto add = [&](std::span<const int> senders) {
      if (r_.delays.data == nullptr) {
        return for_entries<T>(r_.sparse, senders,
                              [&](int, int64_t, int64_t to, Scalar weight) { sums[to] += weight; });
      }
      const int64_t slot = (sent % slots_ + slots_) % slots_;
      return for_entries<T>(r_.sparse, senders, [&](int, int64_t at, int64_t to, Scalar weight) {
        const int64_t delay = index_at(r_.delays, at);
        if (sent + delay < 0 || sent + delay >= s_.steps) return;
        const int64_t ahead = sent < 0 ? sent + delay : slot + delay;
        sums[(ahead < slots_ ? ahead : ahead - slots_) * s_.neurons() + to] += weight;
      });
    };
    if (sent >= 0) {
      for (int64_t from = parts_ * plane / planes; from < parts_ * (plane + 1) / planes; ++from) {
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

  void update(int64_t now, int64_t row, int64_t part, int64_t planes) {
    std::vector<int>& list = fired(now, row, part);
    list.clear();
    bool* kept = r_.kept(s_, now);
    typename Run<T>::Fired flags;
    std::array<Scalar, kRun> feedback;  // NOLINT(*-member-init)
    for (int64_t i = first_run(part); i < first_run(part + 1); ++i) {
      const Run<T>& run = runs_[row * first_run(parts_) + i];
      const int64_t size = run.size(), first = now % slots_ * s_.neurons() + run.first();
      run_unfused([&](auto) {
        double* sums = planes_[0].data() + first;
        std::array<double, kRun> total;  // NOLINT(*-member-init)
        for (int64_t plane = 1; plane < planes; ++plane) {
          const double* more = planes_[plane].data() + first;
          for (int64_t j = 0; j < size; ++j) total[j] = sums[j] + more[j];
          sums = total.data();
        }
        for (int64_t j = 0; j < size; ++j)
          feedback[j] = static_cast<Scalar>(std::exchange(sums[j], 0));
      });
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
  bool had_planes_ = false;  // the last step had several, so the first still holds its sums
  std::vector<std::vector<double>> planes_;  // each is slots x batch x width, a ring over the steps
  std::vector<List> fired_;                  // for each part of each row, a ring over the steps
};

}  // namespace

bool run_network(const neuron::Sequence& s, const neuron::Recurrence& r) {
  return dispatch_element(s.dtype, [&]<typename T>(T) { return Network<T>(s, r).run(); });
}

}  // namespace spmm::cpu
