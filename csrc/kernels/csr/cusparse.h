// cuSPARSE's SpMM, for comparison. It keeps only cuSPARSE's own promises.
#pragma once

#include <cusparse.h>

#include <functional>

#include "kernels/csr/problem.h"

namespace spmm::csr {

// Needs a plain sum with at least one entry, one index type, and contiguous, 16-byte aligned
// operands. `allocate` gives workspace that stays valid for work on the handle's stream.
void run_cusparse(const Problem& problem, cusparseHandle_t handle,
                  const std::function<void*(size_t)>& allocate);

}  // namespace spmm::csr
