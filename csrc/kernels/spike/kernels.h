// The kernels for products of spikes. Each takes a result of at least one element.
#pragma once

#include "kernels/common/context.h"
#include "kernels/common/gpu.h"
#include "kernels/csr/problem.h"
#include "kernels/spike/choice.h"

namespace spmm::spike {

// Sums the rows of the weights whose inputs fired.
void run_events(const Problem& problem, const Gpu& gpu, cudaStream_t stream);

// The same for sparse weights, which stand in for the problem's. Each row of spikes takes
// `scatter_row_bytes` of scratch.
void run_scatter(const Problem& problem, const csr::Problem& weight, const Gpu& gpu,
                 const Context& context);
int64_t scatter_row_bytes(const Problem& problem);

// Writes stacked_inner x stride terms. `stride` is the width, rounded up to a multiple of 8.
void stack_weights(const Problem& problem, void* terms, int64_t stride, cudaStream_t stream);

// Writes batch x stacked_inner spikes; or with `is_fused` each spike once, in rows of whole steps.
// Unless they are all 0 or 1, `live` gets the live words of the tile kernels, for their transpose:
// a part with any graded value is live there, and zero here.
void stack_spikes(const Problem& problem, bool is_fused, void* stacked, uint32_t* live,
                  cudaStream_t stream);

// Writes the fused kernel's sums and the bias to `out`, with no activation.
void add_slices(const Problem& problem, const float* sums, int slices, cudaStream_t stream);

}  // namespace spmm::spike
