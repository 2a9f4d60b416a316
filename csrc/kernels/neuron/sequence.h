// Where the neurons of a call find their input, parameters and state, and leave their results.
#pragma once

#include "kernels/common/indices.h"
#include "kernels/csr/problem.h"
#include "kernels/neuron/model.h"

namespace spmm::neuron {

// A value for each neuron, in the accumulator's type, that repeats along the flattened neurons; or
// without data one value for all.
struct Values {
  const void* data = nullptr;
  int64_t period = 1;
  double value = 0;
  float rounded = 0;     // the same, as most cards convert slowly
  uint64_t inverse = 0;  // the largest number over the period, as the device divides slowly

  static Values all(double value) { return {nullptr, 1, value, static_cast<float>(value)}; }

  static Values each(const void* data, int64_t period) {
    return {data, period, 0, 0, std::numeric_limits<uint64_t>::max() / period};
  }

  template <typename Scalar>
  SPMM_HOST_DEVICE Scalar number() const {
    return sizeof(Scalar) == 4 ? rounded : static_cast<Scalar>(value);
  }

  template <typename Scalar>
  SPMM_HOST_DEVICE Scalar at(int64_t neuron) const {
    if (data == nullptr) return number<Scalar>();
#ifdef __CUDA_ARCH__
    const int64_t rest = neuron - __umul64hi(neuron, inverse) * period;
    const int64_t place = rest < period ? rest : rest - period;
#else
    const int64_t place = neuron % period;
#endif
    return static_cast<const Scalar*>(data)[place];
  }
};

// The parameters that the fastest kernels take for each neuron, as bits.
constexpr unsigned kUsualTensors =
    1 << kBeta | 1 << kThreshold | 1 << kBias | 1 << kGain | 1 << kSynapse;

// Input that is sparse in time: for each step, a run of flattened neurons that rise, and their
// values.
struct InputEvents {
  const int64_t* starts = nullptr;  // steps + 1; null if there is no such input
  const int64_t* neurons = nullptr;
  const void* values = nullptr;  // of the accumulator's type

  // The first of a step's entries that is not before the neuron.
  SPMM_HOST_DEVICE int64_t find(int64_t step, int64_t neuron) const {
    return first_where(starts[step], starts[step + 1],
                       [&](int64_t at) { return neurons[at] >= neuron; });
  }

  template <typename Scalar>
  SPMM_HOST_DEVICE Scalar at(int64_t step, int64_t neuron) const {
    if (starts == nullptr) return 0;
    const int64_t place = find(step, neuron);
    const bool is_there = place < starts[step + 1] && neurons[place] == neuron;
    return is_there ? static_cast<const Scalar*>(values)[place] : 0;
  }
};

// A whole sequence of updates of batch x width neurons. All but `x` is contiguous.
struct Sequence {
  DType dtype = DType::kFloat32;
  int64_t steps = 0;
  int64_t batch = 0;
  int64_t width = 0;

  Dense x;             // steps x batch x width: its batch stride leads from step to step
  InputEvents events;  // are added to x
  Values parameters[kParameters];
  Rule rule;

  // The variables have the accumulator's type, and are null where the rule lacks them.
  const void* first[kVariables] = {};  // batch x width; null to start from rest
  void* last[kVariables] = {};         // batch x width, after the last step
  void* traces[kVariables] = {};       // steps x batch x width, where wanted

  // At most one of these is wanted.
  void* spikes = nullptr;  // steps x batch x width
  bool* flags = nullptr;   // the same, as bool
  void* counts = nullptr;  // batch x width

  SPMM_HOST_DEVICE int64_t neurons() const { return batch * width; }

  template <typename Scalar>
  SPMM_HOST_DEVICE void load_parameters(Parameters<Scalar>& p, int64_t neuron) const {
    for (int i = 0; i < kParameters; ++i) p[i] = parameters[i].template at<Scalar>(neuron);
  }

  // A bit for each parameter that is not the same for all neurons.
  unsigned varying() const {
    unsigned found = 0;
    for (int i = 0; i < kParameters; ++i) found |= unsigned{parameters[i].period > 1} << i;
    return found;
  }

  // Any other variable rests at zero.
  SPMM_HOST_DEVICE bool rests_at_reset_value(int variable) const {
    return variable == kMembrane && rule.sets();
  }

  template <typename Scalar>
  SPMM_HOST_DEVICE Scalar resting(int variable, int64_t neuron) const {
    return rests_at_reset_value(variable) ? parameters[kResetValue].at<Scalar>(neuron) : 0;
  }

  // Before the first step, or else as `store_state` left it.
  template <typename Scalar, int kCount>
  SPMM_HOST_DEVICE void load_state(Scalar (&state)[kCount], int64_t neuron, bool is_first) const {
    for (int i = 0; i < kCount; ++i) {
      const auto* from = static_cast<const Scalar*>(is_first ? first[i] : last[i]);
      state[i] = from != nullptr ? from[neuron] : resting<Scalar>(i, neuron);
    }
  }

  template <typename Scalar, int kCount>
  SPMM_HOST_DEVICE void store_state(const Scalar (&state)[kCount], int64_t neuron) const {
    for (int i = 0; i < kCount; ++i) {
      if (last[i] != nullptr) static_cast<Scalar*>(last[i])[neuron] = state[i];
    }
  }

  // `place` counts along the steps and the neurons.
  template <typename Scalar, int kCount>
  SPMM_HOST_DEVICE void trace(const Scalar (&state)[kCount], int64_t place) const {
    if (traces[kMembrane] == nullptr) return;
    for (int i = 0; i < kCount; ++i) {
      if (traces[i] != nullptr) static_cast<Scalar*>(traces[i])[place] = state[i];
    }
  }

  // Counts have the accumulator's type, except past 2^24 steps, where float32 could not hold every
  // count.
  SPMM_HOST_DEVICE bool counts_in_double() const {
    return dtype == DType::kFloat64 || steps > 1 << 24;
  }

  // Adds to a neuron's count, or with `starts` sets it.
  SPMM_HOST_DEVICE void count(int64_t neuron, unsigned fired, bool starts) const {
    if (counts_in_double()) {
      double& total = static_cast<double*>(counts)[neuron];
      total = (starts ? 0 : total) + fired;
    } else {
      float& total = static_cast<float*>(counts)[neuron];
      total = (starts ? 0 : total) + static_cast<float>(fired);
    }
  }
};

// Each step's input gains earlier spikes of its batch row times width x width weights.
struct Recurrence {
  Dense dense;          // or without data:
  csr::Problem sparse;  // its arrays and sizes; they are not trusted
  Indices delays;       // of each entry, not trusted; or without data all are `delay`
  int delay = 1;        // the longest, in steps

  // The spikes of the `delay` steps before the first, and up to the last: delay x batch x width.
  const bool* first_spikes = nullptr;  // none at rest
  bool* last_spikes = nullptr;         // kernels write those of their own steps

  // Where a step's spikes go in `last_spikes`, or null if they are too early for it.
  SPMM_HOST_DEVICE bool* kept(const Sequence& s, int64_t step) const {
    const int64_t age = s.steps - step;
    return age <= delay ? last_spikes + (delay - age) * s.neurons() : nullptr;
  }
};

}  // namespace spmm::neuron
