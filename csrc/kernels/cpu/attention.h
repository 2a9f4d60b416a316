// Scores and attention on the CPU.
#pragma once

#include <string>

#include "kernels/attention/problem.h"
#include "kernels/cpu/processor.h"

namespace spmm::cpu {

// Writes the result, or where the values have no features the dot products. Returns what
// `find_index_fault` does, and then writes nothing. One thread takes a whole row, so the result
// does not depend on the number of threads.
std::optional<std::string> attend(const attention::Problem& problem, Kernel kernel);

}  // namespace spmm::cpu
