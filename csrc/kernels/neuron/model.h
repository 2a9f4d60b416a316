// The one model of a neuron, for the host and the device. docs/neurons.md has its equations.
//
// The operators' options, their checks, the state and every kernel follow the tables here. So a new
// parameter or variable needs its row, and its lines in `step`.
#pragma once

#include <array>
#include <limits>
#include <string_view>
#include <type_traits>

#include "kernels/common/types.h"

namespace spmm::neuron {

enum class Reset : uint8_t { kSubtract, kZero, kRefractory, kNone };
enum class Timing : uint8_t { kDelayed, kImmediate, kCorrected };

constexpr std::array<std::string_view, 4> kResetNames{"subtract", "zero", "refractory", "none"};
constexpr std::array<std::string_view, 3> kTimingNames{"delayed", "immediate", "corrected"};

// What a neuron remembers. A kernel is built for the first one, the first two, or all of them.
enum Variable : uint8_t {
  kMembrane,
  kCurrent,
  kThresholdShift,
  kAdaptation,
  kStepsHeld,  // what is left of the refractory period
  kResetIsDue,
  kVariables
};

enum Parameter : uint8_t {
  kBeta,
  kThreshold,
  kAlpha,
  kOffset,
  kResetValue,
  kScale,  // of the input, before the bias
  kBias,
  kGain,  // the size of a spike in the output
  kResistance,
  kSynapse,
  kThresholdDecay,
  kThresholdJump,
  kAdaptationDecay,
  kAdaptationCoupling,
  kAdaptationJump,
  kRefractory,
  kParameters
};

enum class Domain : uint8_t { kNumber, kFinite, kDecay, kSteps };

struct ParameterInfo {
  std::string_view name;
  double otherwise;
  Domain domain;
  Variable variable;  // which the neuron has once this is given
};

constexpr std::array<ParameterInfo, kParameters> kParameterTable{{
    {"beta", 1, Domain::kDecay, kMembrane},
    {"threshold", 1, Domain::kNumber, kMembrane},
    {"alpha", 1, Domain::kFinite, kMembrane},
    {"offset", 0, Domain::kFinite, kMembrane},
    {"v_reset", 0, Domain::kFinite, kMembrane},
    {"scale", 1, Domain::kNumber, kMembrane},
    {"bias", 0, Domain::kNumber, kMembrane},
    {"gain", 1, Domain::kNumber, kMembrane},
    {"resistance", 1, Domain::kFinite, kMembrane},
    {"synapse", 0, Domain::kDecay, kCurrent},
    {"threshold_decay", 1, Domain::kDecay, kThresholdShift},
    {"threshold_jump", 0, Domain::kFinite, kThresholdShift},
    {"adaptation_decay", 1, Domain::kDecay, kAdaptation},
    {"adaptation_coupling", 0, Domain::kFinite, kAdaptation},
    {"adaptation_jump", 0, Domain::kFinite, kAdaptation},
    {"refractory", 0, Domain::kSteps, kStepsHeld},
}};

// From this one on, each is a keyword of the public operators that takes a number or a tensor.
constexpr int kFirstOption = kResistance;

// float32 can count down from this.
constexpr int64_t kMostStepsHeld = 1 << 24;

struct Rule {
  Reset reset = Reset::kSubtract;
  Timing timing = Timing::kDelayed;
  bool inclusive = false;  // a membrane at the threshold fires
  uint8_t variables = 1;   // a bit for each that the neuron has

  SPMM_HOST_DEVICE bool has(int variable) const { return (variables >> variable & 1) != 0; }

  // Where the threshold moves or a spike can be barred, the membrane does not show a due reset.
  void add(Variable variable) {
    variables |= 1 << variable;
    const bool hides_reset = variable == kThresholdShift || variable == kStepsHeld;
    if (hides_reset && timing != Timing::kImmediate) variables |= 1 << kResetIsDue;
  }

  // Whether a kernel for the first `count` variables serves.
  bool fits(int count) const { return variables >> count == 0; }

  SPMM_HOST_DEVICE bool sets() const {
    return reset == Reset::kZero || reset == Reset::kRefractory;
  }
};

// This product is rounded before it is added, as in snnTorch, and not fused into the sum.
template <typename V>
SPMM_HOST_DEVICE V product(V a, V b) {
#ifdef __CUDA_ARCH__
  if constexpr (sizeof(V) == 4) return __fmul_rn(a, b);
  return __dmul_rn(a, b);
#else
  return a * b;
#endif
}

// V is a number, or on the CPU a vector of them, so choices between neurons are all made by `?:`.
template <typename V>
using Parameters = V[kParameters];

template <typename V>
SPMM_HOST_DEVICE V drive(const Parameters<V>& p, V x, V feedback) {
  return p[kScale] * x + (feedback + p[kBias]);
}

// Moves the state on by one step of `drive`, and says whether the neuron fired. A variable that it
// does not have must be zero.
template <typename V, int kCount>
SPMM_HOST_DEVICE auto step(const Rule& rule, const Parameters<V>& p, V (&state)[kCount], V input) {
  constexpr bool kIsFull = kCount == kVariables;
  const V zero{};
  const V v = state[kMembrane];
  V threshold = p[kThreshold];
  const auto fires = [&](V at) { return rule.inclusive ? at >= threshold : at > threshold; };
  using Mask = decltype(fires(v));

  if constexpr (kCount > kCurrent) {
    if (rule.has(kCurrent)) input = state[kCurrent] = product(p[kSynapse], state[kCurrent]) + input;
  }
  Mask is_due = rule.timing == Timing::kImmediate ? Mask{} : fires(v);
  Mask is_held{};
  if constexpr (kIsFull) {
    threshold += state[kThresholdShift];
    input -= state[kAdaptation];
    if (rule.has(kResetIsDue)) is_due = state[kResetIsDue] != zero;
    is_held = state[kStepsHeld] > zero;
  }

  const V drop = rule.reset == Reset::kSubtract ? p[kThreshold] : zero;
  const V kept = rule.reset == Reset::kZero ? (is_due ? p[kResetValue] : v) : v;
  V h = product(p[kBeta], kept) + (product(p[kAlpha], p[kResistance]) * input + p[kOffset]);
  if constexpr (kIsFull) h = is_held ? kept : h;
  h = is_due ? (rule.reset == Reset::kRefractory ? p[kResetValue] : h - drop) : h;
  const Mask fired = fires(h) && !is_held;

  V after = h;
  if (rule.timing != Timing::kDelayed) {
    const V reset = rule.sets() ? p[kResetValue] : h - drop;
    const V undone = h + (rule.sets() ? h - p[kResetValue] : drop);
    after = fired == is_due ? h : (fired ? reset : undone);
  }
  state[kMembrane] = after;

  if constexpr (kIsFull) {
    if (rule.has(kResetIsDue)) state[kResetIsDue] = fires(after) && !is_held ? zero + 1 : zero;
    state[kThresholdShift] =
        p[kThresholdDecay] * state[kThresholdShift] + (fired ? p[kThresholdJump] : zero);
    if (rule.has(kAdaptation)) {
      state[kAdaptation] = product(p[kAdaptationDecay], state[kAdaptation]) +
                           (p[kAdaptationCoupling] * h + (fired ? p[kAdaptationJump] : zero));
    }
    state[kStepsHeld] = fired ? p[kRefractory] : (is_held ? state[kStepsHeld] - 1 : zero);
  }
  return fired;
}

// Calls `body` with the fewest variables, of those that kernels are built for, that serve the rule.
template <typename Body>
void dispatch_variables(const Rule& rule, Body&& body) {
  if (rule.fits(1)) return body(std::integral_constant<int, 1>{});
  if (rule.fits(2)) return body(std::integral_constant<int, 2>{});
  body(std::integral_constant<int, kVariables>{});
}

}  // namespace spmm::neuron
