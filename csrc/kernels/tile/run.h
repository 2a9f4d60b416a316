#pragma once

#include <cuda_runtime_api.h>

#include "kernels/common/gpu.h"
#include "kernels/tile/choice.h"

namespace spmm::tile {

// What the code loaded on the current device can do, for `choose`.
int loaded_generation();

// Scratch is half a byte for each block of `a`, four for each regrouped strip and at most one for
// each block of the result; and a copy of `a` if the choice says so.
int64_t scratch_bytes(const Problem& problem, const Choice& choice);

// Enqueues the product, and waits for nothing. `scratch` holds scratch_bytes bytes, and is 16-byte
// aligned. The result must not be empty.
void run(Problem problem, const Choice& choice, const Gpu& gpu, void* scratch, cudaStream_t stream);

}  // namespace spmm::tile
