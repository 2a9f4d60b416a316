// Spikes as sparse tensors, into and out of the neurons.
#pragma once

#include <functional>

#include "ops/neuron/ops.h"

namespace spmm::ops {

// The input as `_neurons` takes it. For a sparse tensor, `dense` is a zero that is expanded.
struct NeuronInput {
  NeuronInput(const char* op, const Tensor& x);

  NeuronInput steps(int64_t first, int64_t end) const;

  Tensor dense;
  std::vector<Tensor> events;
};

// Gives the flags and the state that follow from an input and a state.
using RunSteps = std::function<std::vector<Tensor>(const NeuronInput&, at::TensorList)>;

// Runs the steps in parts, and gives the spikes as a COO tensor, and then the state. Waits for the
// device, as the size of that tensor depends on the spikes.
std::vector<Tensor> run_for_events(const NeuronInput& input, at::TensorList state,
                                   const RunSteps& run);

}  // namespace spmm::ops
