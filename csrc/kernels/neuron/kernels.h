// The kernels for neurons. Each takes a result of at least one element.
#pragma once

#include <cuda_runtime_api.h>

#include "kernels/csr/problem.h"
#include "kernels/neuron/sequence.h"

namespace spmm::neuron {

void run_lif(const Sequence& sequence, const Gpu& gpu, cudaStream_t stream);

// Each step's input gains the last step's spikes times width x width weights.
struct Recurrence {
  Dense dense;                         // or without data:
  csr::Problem sparse;                 // its arrays and sizes; they are not trusted
  const bool* first_spikes = nullptr;  // batch x width; none at rest
  bool* last_spikes = nullptr;
};

int64_t recurrent_scratch_bytes(const Sequence& sequence);

// Needs at least one step, and fewer than 2^31 steps and neurons in a row.
void run_recurrent(const Sequence& sequence, const Recurrence& recurrence, const Gpu& gpu,
                   void* scratch, cudaStream_t stream);

}  // namespace spmm::neuron
