// A run of neighbouring neurons on the CPU, which one thread takes through a step in vectors. The
// input may have any strides.
#pragma once

#include <algorithm>
#include <vector>

#include "kernels/cpu/simd.h"
#include "kernels/cpu/watch.h"
#include "kernels/neuron/sequence.h"

namespace spmm::cpu {

constexpr int64_t kRun = 256;  // neurons; an estimate

// The parameters that are the same for all neurons, as runs.
template <typename Scalar>
struct SharedParameters {
  explicit SharedParameters(const neuron::Sequence& s) {
    for (int i = 0; i < neuron::kParameters; ++i) {
      std::fill_n(runs[i], std::min(kRun, s.width), s.parameters[i].at<Scalar>(0));
    }
  }

  Scalar runs[neuron::kParameters][kRun];
};

// Its state lies in the sequence's `last` from the start.
template <typename T>
class Run {
 public:
  using Scalar = Accumulator<T>;
  using Fired = std::array<uint8_t, kRun>;

  // `index` counts the runs of all batch rows.
  Run(const neuron::Sequence& s, const SharedParameters<Scalar>& shared, int64_t index)
      : s_(s),
        row_(index / ceil_div(s.width, kRun)),
        column_(index % ceil_div(s.width, kRun) * kRun),
        first_(row_ * s.width + column_),
        size_(std::min(kRun, s.width - column_)) {
    for (int i = 0; i < neuron::kParameters; ++i) {
      parameters_[i] = s.parameters[i].period == 1 ? shared.runs[i] : own_values(s.parameters[i]);
    }
    for (int i = 0; i < neuron::kVariables; ++i) {
      if (!s.rule.has(i)) continue;
      state_[i] = static_cast<Scalar*>(s.last[i]) + first_;
      if (s.first[i] != nullptr) {
        std::copy_n(static_cast<const Scalar*>(s.first[i]) + first_, size_, state_[i]);
      } else if (s.rests_at_reset_value(i)) {
        std::copy_n(parameters_[neuron::kResetValue], size_, state_[i]);
      } else {
        std::fill_n(state_[i], size_, 0);
      }
    }
    for (int64_t j = 0; j < size_ && s.counts != nullptr; ++j) s.count(first_ + j, 0, true);
  }

  int64_t first() const { return first_; }
  int64_t size() const { return size_; }

  // Takes a step, and writes all that the sequence wants of it. `feedback` may be null.
  void step(int64_t now, const Scalar* feedback, Fired& fired) const {
    run_unfused([&](auto bytes) { step_in<bytes.value / sizeof(Scalar)>(now, feedback, fired); });
  }

  // Calls `body` with the place in the run of each neuron that fired.
  template <typename Body>
  void for_fired(const Fired& fired, const Body& body) const {
    const uint8_t* end = fired.data() + size_;
    for (const uint8_t* at = fired.data();
         (at = static_cast<const uint8_t*>(std::memchr(at, 1, end - at))) != nullptr; ++at) {
      body(at - fired.data());
    }
  }

 private:
  template <int kLanes>
  void step_in(int64_t now, const Scalar* feedback, Fired& fired) const {
    static constexpr std::array<Scalar, kRun> kNone{};
    std::array<Scalar, kRun> values;  // NOLINT(*-member-init): the input, and then 0 or 1
    load_input(now, values.data());
    const int64_t size = size_, whole = size - size % kLanes;
    const Scalar* added = feedback != nullptr ? feedback : kNone.data();
    neuron::dispatch_variables(s_.rule, [&](auto count) {
      update<kLanes, count.value>(0, whole, added, values.data());
      update<1, count.value>(whole, size, added, values.data());
    });
    for (int64_t i = 0; i < size; ++i) fired[i] = static_cast<uint8_t>(static_cast<int>(values[i]));
    record(now * s_.neurons() + first_, values.data(), fired);
  }

  const Scalar* own_values(const neuron::Values& values) {
    const auto* all = static_cast<const Scalar*>(values.data);
    int64_t place = first_ % values.period;
    if (place + size_ <= values.period) return all + place;
    std::vector<Scalar>& copy = copies_.emplace_back(size_);
    for (Scalar& each : copy) {
      each = all[place];
      place = place + 1 == values.period ? 0 : place + 1;
    }
    return copy.data();
  }

  void load_input(int64_t now, Scalar* to) const {
    const Dense& x = s_.x;
    const T* from = static_cast<const T*>(x.data) + now * x.batch_stride + row_ * x.row_stride +
                    column_ * x.col_stride;
    if (x.col_stride == 0) {
      std::fill_n(to, size_, static_cast<Scalar>(*from));
    } else if (x.col_stride == 1) {
      std::copy_n(from, size_, to);
    } else {
      for (int64_t i = 0; i < size_; ++i) to[i] = static_cast<Scalar>(from[i * x.col_stride]);
    }
    const neuron::InputEvents& events = s_.events;
    if (events.starts == nullptr) return;
    for (int64_t at = events.find(now, first_); at < events.starts[now + 1]; ++at) {
      const int64_t neuron = events.neurons[at];
      if (neuron < first_ || neuron >= first_ + size_) break;
      to[neuron - first_] += static_cast<const Scalar*>(events.values)[at];
    }
  }

  template <int kLanes, int kCount>
  void update(int64_t begin, int64_t end, const Scalar* feedback, Scalar* values) const {
    using V = std::conditional_t<kLanes == 1, Scalar, Vector<T, kLanes>>;
    // Copies, which the stores below cannot be taken to change.
    const neuron::Rule rule = s_.rule;
    const auto parameters = parameters_;
    const auto states = state_;
    for (int64_t at = begin; at < end; at += kLanes) {
      const auto load = [at](const Scalar* from) {
        V loaded;
        std::memcpy(&loaded, from + at, sizeof(V));
        return loaded;
      };
      neuron::Parameters<V> p;
      V state[kCount];
      for (int i = 0; i < neuron::kParameters; ++i) p[i] = load(parameters[i]);
      for (int i = 0; i < kCount; ++i) state[i] = i == 0 || rule.has(i) ? load(states[i]) : V{};
      const V input = neuron::drive(p, load(values), load(feedback));
      const V spike = neuron::step(rule, p, state, input) ? V{} + 1 : V{};
      std::memcpy(values + at, &spike, sizeof(V));
      for (int i = 0; i < kCount; ++i) {
        if (i == 0 || rule.has(i)) std::memcpy(states[i] + at, &state[i], sizeof(V));
      }
    }
  }

  void record(int64_t place, const Scalar* spikes, const Fired& fired) const {
    for (int i = 0; i < neuron::kVariables; ++i) {
      if (s_.traces[i] == nullptr) continue;
      std::copy_n(state_[i], size_, static_cast<Scalar*>(s_.traces[i]) + place);
    }
    if (s_.flags != nullptr) std::memcpy(s_.flags + place, fired.data(), size_);
    if (s_.counts_in_double() && s_.counts != nullptr) {
      double* counts = static_cast<double*>(s_.counts) + first_;
      for (int64_t i = 0; i < size_; ++i) counts[i] += spikes[i];
    } else if (s_.counts != nullptr) {
      float* counts = static_cast<float*>(s_.counts) + first_;
      for (int64_t i = 0; i < size_; ++i) counts[i] += static_cast<float>(spikes[i]);
    }
    if (s_.spikes == nullptr) return;
    T* out = static_cast<T*>(s_.spikes) + place;
    const Scalar* gains = parameters_[neuron::kGain];
    for (int64_t i = 0; i < size_; ++i) {
      const Scalar gain = gains[i];
      out[i] = static_cast<T>(spikes[i] != 0 ? gain : 0);
    }
  }

  const neuron::Sequence& s_;
  int64_t row_;
  int64_t column_;
  int64_t first_;
  int64_t size_;
  std::array<const Scalar*, neuron::kParameters> parameters_{};
  std::array<Scalar*, neuron::kVariables> state_{};
  std::vector<std::vector<Scalar>> copies_;
};

// All runs of a sequence, for the loops that go step by step.
template <typename T>
std::vector<Run<T>> all_runs(const neuron::Sequence& s,
                             const SharedParameters<Accumulator<T>>& shared) {
  std::vector<Run<T>> runs;
  const int64_t count = s.batch * ceil_div(s.width, kRun);
  runs.reserve(count);
  for (int64_t i = 0; i < count; ++i) runs.emplace_back(s, shared, i);
  return runs;
}

// What a `Meter` counts for the update of a neuron, and for a step of a recurrent layer. Estimates.
constexpr int64_t kUpdateCost = 8;
constexpr int64_t kStepCost = 1 << 12;

// A thread is woken for at least so many updates of a neuron. An estimate.
constexpr int64_t kUpdatesForThread = 1 << 14;

}  // namespace spmm::cpu
