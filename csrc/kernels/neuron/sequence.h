// The leaky integrate-and-fire neuron, for the host and the device. docs/spikes.md has its
// equations.
#pragma once

#include <array>
#include <string_view>

#include "kernels/common/types.h"

namespace spmm::neuron {

enum class Reset : uint8_t { kSubtract, kZero, kRefractory, kNone };
enum class Timing : uint8_t { kDelayed, kImmediate, kCorrected };

constexpr std::array<std::string_view, 4> kResetNames{"subtract", "zero", "refractory", "none"};
constexpr std::array<std::string_view, 3> kTimingNames{"delayed", "immediate", "corrected"};

template <typename Scalar>
struct Rule {
  Scalar alpha = 1;
  Scalar offset = 0;
  Scalar v_reset = 0;
  Reset reset = Reset::kSubtract;
  Timing timing = Timing::kDelayed;
  bool inclusive = false;  // a membrane at the threshold fires

  template <typename Other>
  Rule<Other> as() const {
    return {static_cast<Other>(alpha),
            static_cast<Other>(offset),
            static_cast<Other>(v_reset),
            reset,
            timing,
            inclusive};
  }

  SPMM_HOST_DEVICE bool sets() const {
    return reset == Reset::kZero || reset == Reset::kRefractory;
  }

  SPMM_HOST_DEVICE Scalar resting() const { return sets() ? v_reset : 0; }

  // Moves the membrane `v` on by one step, and says whether it fired.
  SPMM_HOST_DEVICE bool step(Scalar& v, Scalar input, Scalar beta, Scalar threshold) const {
    const auto fires = [&](Scalar at) { return inclusive ? at >= threshold : at > threshold; };
    const Scalar drop = reset == Reset::kSubtract ? threshold : 0;
    const bool had_fired = timing != Timing::kImmediate && fires(v);
    Scalar h =
        product(beta, had_fired && reset == Reset::kZero ? v_reset : v) + (alpha * input + offset);
    if (had_fired) h = reset == Reset::kRefractory ? v_reset : h - drop;
    const bool fired = fires(h);
    if (timing != Timing::kDelayed && fired != had_fired) {
      h = fired ? (sets() ? v_reset : h - drop) : h + (sets() ? h - v_reset : drop);
    }
    v = h;
    return fired;
  }

 private:
  // This product is rounded before it is added, as in snnTorch, and not fused into the sum.
  SPMM_HOST_DEVICE static Scalar product(Scalar a, Scalar b) {
#ifdef __CUDA_ARCH__
    if constexpr (sizeof(Scalar) == 4) return __fmul_rn(a, b);
    return __dmul_rn(a, b);
#else
    return a * b;
#endif
  }
};

// A value for each neuron, in the accumulator's type, that repeats along the flattened neurons; or
// without data one value for all.
struct Parameter {
  const void* data = nullptr;
  int64_t period = 1;
  double value = 0;

  template <typename Scalar>
  SPMM_HOST_DEVICE Scalar at(int64_t neuron) const {
    return data == nullptr ? static_cast<Scalar>(value)
                           : static_cast<const Scalar*>(data)[neuron % period];
  }
};

// A whole sequence of updates of batch x width neurons. All but `x` is contiguous.
struct Sequence {
  DType dtype = DType::kFloat32;
  int64_t steps = 0;
  int64_t batch = 0;
  int64_t width = 0;

  Dense x;  // steps x batch x width: its batch stride leads from step to step
  Parameter beta;
  Parameter threshold;
  Parameter bias;  // is added to x
  Parameter gain;  // the size of a spike in `spikes`; 1 where the layer is recurrent
  Rule<double> rule;

  // Membranes have the accumulator's type.
  const void* first_membranes = nullptr;  // batch x width; null to start from rest
  void* membranes = nullptr;              // batch x width, after the last step
  void* trace = nullptr;                  // steps x batch x width membranes, if they are wanted
  void* spikes = nullptr;                 // steps x batch x width; null if `counts` is wanted
  void* counts = nullptr;                 // batch x width; null if `spikes` is wanted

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

}  // namespace spmm::neuron
