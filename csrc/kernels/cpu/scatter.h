#pragma once

#include "kernels/csr/problem.h"
#include "kernels/spike/problem.h"

namespace spmm::cpu {

// Spikes times sparse weights, which stand in for the problem's, with the bias and no activation.
// False if a row that fired has a bad index.
bool run_scatter(const spike::Problem& problem, const csr::Problem& weight);

}  // namespace spmm::cpu
