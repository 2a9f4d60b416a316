// From tensors to a sequence of neuron updates: the checks, the state and the output.
#pragma once

#include "kernels/neuron/sequence.h"
#include "ops/common/arguments.h"
#include "ops/csr/call.h"
#include "ops/neuron/ops.h"

namespace spmm::ops {

struct LifCall {
  // `weight` is nothing, a dense matrix, or the three arrays of a CSR one. Without it, `gain` may
  // scale the spikes.
  LifCall(const Tensor& x, at::TensorList weight, const Tensor& beta, const Tensor& threshold,
          at::TensorList state, const std::optional<Tensor>& bias, double alpha, double offset,
          double v_reset, std::string_view reset, std::string_view timing, bool inclusive,
          bool counts, const std::optional<Tensor>& gain, bool trace);

  // With no steps or no neurons the results are complete already.
  bool has_work() const { return sequence.steps * sequence.batch * sequence.width > 0; }

  const char* op;
  at::TensorList weight;
  std::optional<CsrCall> sparse;
  Tensor inputs;        // steps x batch x width
  Tensor first_spikes;  // may be undefined
  neuron::Sequence sequence;

  // The spikes or their counts, the membranes, with weights the last spikes, and with `trace` the
  // membranes after every step.
  std::vector<Tensor> results;

 private:
  neuron::Parameter parameter(const char* name, const Tensor& given, at::IntArrayRef shape);
  Tensor state_part(const Tensor& given, at::IntArrayRef shape, at::ScalarType dtype);
  void check_weight(const Tensor& x);

  c10::SmallVector<Tensor, 6> copies_;  // keeps alive what the sequence points into
};

// Makes a back end's kernel from a function of a checked call that has work.
template <void (*kRun)(const LifCall&)>
std::vector<Tensor> run_neurons(const Tensor& x, at::TensorList weight, const Tensor& beta,
                                const Tensor& threshold, at::TensorList state,
                                const std::optional<Tensor>& bias, double alpha, double offset,
                                double v_reset, std::string_view reset, std::string_view timing,
                                bool inclusive, bool counts, const std::optional<Tensor>& gain,
                                bool trace) {
  const LifCall call(x, weight, beta, threshold, state, bias, alpha, offset, v_reset, reset, timing,
                     inclusive, counts, gain, trace);
  if (call.has_work()) kRun(call);
  return call.results;
}

}  // namespace spmm::ops
