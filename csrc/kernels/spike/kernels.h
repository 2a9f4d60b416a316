// The kernels for spiking networks. Each takes a result of at least one element.
#pragma once

#include <cuda_runtime_api.h>

#include "kernels/csr/problem.h"
#include "kernels/spike/choice.h"
#include "kernels/spike/neuron.h"

namespace spmm::spike {

// Sums the rows of the weights whose inputs fired.
void run_events(const Problem& problem, const Gpu& gpu, cudaStream_t stream);

// Writes stacked_inner x width terms, in rows that are `stride` apart.
void stack_weights(const Problem& problem, void* terms, int64_t stride, cudaStream_t stream);

// Writes batch x stacked_inner spikes. Unless they are all 0 or 1, `live` gets the live words of
// the tile kernels, for their transpose: a part with any graded value is live there, and zero here.
void stack_spikes(const Problem& problem, void* stacked, uint32_t* live, cudaStream_t stream);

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

}  // namespace spmm::spike
