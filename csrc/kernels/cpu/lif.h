// Neurons on the CPU.
#pragma once

#include <functional>

#include "kernels/neuron/sequence.h"

namespace spmm::cpu {

void run_lif(const neuron::Sequence& sequence);

// `feedback` takes a step's spikes, and gives them times the weights, in the accumulator's type.
// Both are batch x width, and the second stays until the next call.
void run_recurrent(const neuron::Sequence& sequence, const neuron::Recurrence& recurrence,
                   const std::function<const void*(const bool*)>& feedback);

// For sparse weights, whose delays must be valid. False if a row that fired has a bad index.
bool run_network(const neuron::Sequence& sequence, const neuron::Recurrence& recurrence);

}  // namespace spmm::cpu
