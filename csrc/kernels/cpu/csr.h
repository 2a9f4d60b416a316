// CSR times dense on the CPU.
#pragma once

#include <array>
#include <optional>
#include <string>
#include <string_view>

#include "kernels/csr/problem.h"

namespace spmm::cpu {

enum class Kernel : uint8_t { kAvx2, kPortable };

constexpr std::array<std::string_view, 2> kKernelNames{"avx2", "portable"};

// Throws std::invalid_argument if the forced kernel cannot run on this processor.
Kernel choose(std::optional<Kernel> forced);

// The first rule that the index arrays break, with its row, or nothing. Reads only the problem's
// sizes, `crow` and `col`.
std::optional<std::string> find_index_fault(const csr::Problem& problem);

// Needs indices without a fault, and adjacent columns in b. Each row is summed by one thread in a
// fixed order, so the result does not depend on the number of threads.
void multiply(const csr::Problem& problem, Kernel kernel);

}  // namespace spmm::cpu
