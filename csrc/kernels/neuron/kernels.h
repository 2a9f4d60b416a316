// The kernels for neurons. Each takes a result of at least one element.
#pragma once

#include "kernels/common/context.h"
#include "kernels/common/gpu.h"
#include "kernels/neuron/maps.h"

namespace spmm::neuron {

void run_lif(const Sequence& sequence, const Gpu& gpu, cudaStream_t stream);

// The first takes dense weights, or sparse ones if `is_small_network`; the second any sparse ones.
// They need fewer than 2^31 steps, and neurons in a row.
bool is_small_network(const Sequence& sequence, const Recurrence& recurrence);
void run_recurrent(const Sequence& sequence, const Recurrence& recurrence, const Gpu& gpu,
                   const Context& context);
void run_network(const Sequence& sequence, const Recurrence& recurrence, const Gpu& gpu,
                 const Context& context);

// Needs `suits_kernel`.
void run_maps(const Sequence& sequence, const Maps& maps, const Context& context);

// Writes the one scale and the one shift that do all of it, in the accumulator's type.
void fold_norm(const Norm& norm, void* scale, void* shift, cudaStream_t stream);

// Rounds each row of a contiguous float32 matrix to the 11 bits of TF32, as float16 numbers times a
// power of two.
void halve_rows(const float* matrix, int64_t rows, int64_t width, void* halves, float* scales,
                cudaStream_t stream);

}  // namespace spmm::neuron
