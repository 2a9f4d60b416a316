#pragma once

#include <cuda_runtime_api.h>

#include "kernels/csr/kernels.h"
#include "kernels/csr/scratch.h"

namespace spmm::csr {

// Enqueues one of our own kernels, and waits for nothing. `memory` holds scratch.bytes bytes of any
// content. The output must not be empty, and b must have a row unless `a` has no entries.
void run(Problem problem, const Choice& choice, const Gpu& gpu, const Scratch& scratch,
         void* memory, cudaStream_t stream);

}  // namespace spmm::csr
