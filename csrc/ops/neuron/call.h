// From tensors to a sequence of neuron updates: the checks, the state and the output.
#pragma once

#include "kernels/neuron/sequence.h"
#include "ops/common/arguments.h"
#include "ops/csr/call.h"
#include "ops/neuron/dynamics.h"

namespace spmm::ops {

// kNothing leaves the output to the caller.
enum class Output : uint8_t { kSpikes, kFlags, kCounts, kMembranes, kNothing };

// As schemas.cpp describes them.
struct LifArguments {
  const Tensor& x;
  at::TensorList state;
  Dynamics dynamics;
  at::TensorList events = {};
  at::TensorList weight = {};
  int64_t delay = 1;
  Output output = Output::kNothing;
  int64_t traced = 0;
};

class LifCall {
 public:
  explicit LifCall(const LifArguments& arguments);

  // With no steps or no neurons the results are complete already.
  bool has_work() const { return sequence.steps * sequence.neurons() > 0; }

  bool has_sparse_weight() const { return weight.size() > 1; }

  // Raises on bad indices or delays, and names the first. Waits for the device.
  void validate_weight() const;

  // Raises on bad delays. Waits for the device.
  void validate_delays() const;

  const char* op;
  at::TensorList weight;
  Tensor inputs;  // steps x batch x width
  neuron::Sequence sequence;
  neuron::Recurrence recurrence;  // a dense weight is left to the back end
  std::vector<Tensor> results;

 private:
  void read_parameters(const Dynamics& dynamics, at::IntArrayRef shape);
  neuron::Values parameter(neuron::Parameter which, const Tensor& given, at::IntArrayRef shape);
  void read_events(at::TensorList events);
  void read_weight(const Tensor& x, int64_t delay);
  void make_output(const Tensor& x, Output output);
  void make_state(at::TensorList state, at::IntArrayRef shape, const Dynamics& dynamics);
  void make_history(const Tensor& given, at::IntArrayRef shape);
  Tensor state_part(const Tensor& given, at::IntArrayRef shape, at::ScalarType dtype);
  at::ScalarType wide() const;

  std::optional<CsrCall> sparse_;
  c10::SmallVector<Tensor, 6> copies_;  // keeps alive what the sequence points into
};

// Makes a back end's kernel from a function of a checked call that has work.
template <void (*kRun)(const LifCall&)>
std::vector<Tensor> run_neurons(const Tensor& x, at::TensorList state, std::string_view names,
                                at::TensorList tensors, at::ArrayRef<double> numbers,
                                std::string_view reset, std::string_view timing, bool inclusive,
                                at::TensorList events, at::TensorList weight, int64_t delay,
                                std::string_view output, int64_t traced) {
  constexpr std::array<std::string_view, 4> kOutputs{"spikes", "flags", "counts", "membranes"};
  const LifCall call({x,
                      state,
                      {names, tensors, numbers, reset, timing, inclusive},
                      events,
                      weight,
                      delay,
                      parse_name<Output>(kLif, "output", output, kOutputs),
                      traced});
  if (call.has_work()) kRun(call);
  return call.results;
}

}  // namespace spmm::ops
