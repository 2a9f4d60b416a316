// The cost models of the CPU, in microseconds on this processor. See `Device::threads`.
#pragma once

#include "kernels/prepared/layout.h"

namespace spmm::prepared {

double csr_time_on_cpu(const csr::Problem& problem, const Device& device);

// PyTorch's product. Its speed varies among processors, so this errs on the fast side.
double dense_time_on_cpu(const csr::Problem& problem, const Device& device);

// What expanding the matrix adds to that.
double expanding_time_on_cpu(const csr::Problem& problem, const Device& device);

}  // namespace spmm::prepared
