#pragma once

#include "kernels/common/gpu.h"
#include "kernels/csr/kernels.h"

namespace spmm::csr {

// Enqueues one of our own kernels, and waits for nothing. The output must not be empty, and b must
// have a row unless `a` has no entries.
void run(Problem problem, const Choice& choice, const Gpu& gpu, const Context& context);

}  // namespace spmm::csr
