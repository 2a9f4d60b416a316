#pragma once

#include "kernels/neuron/sequence.h"

namespace spmm::cpu {

struct Steps {
  int64_t first;
  int64_t end;
};

// Takes some of the sequence's steps; the earlier ones must have been taken. `feedback` (in the
// accumulator's type) is added to the input, and `last_spikes` is written; each has an element for
// each neuron, or is null.
void run_lif(const neuron::Sequence& sequence, Steps steps, const void* feedback,
             bool* last_spikes);

}  // namespace spmm::cpu
