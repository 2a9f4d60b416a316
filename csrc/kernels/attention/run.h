// The launches of this family. Both need a problem with rows and heads.
#pragma once

#include "kernels/attention/problem.h"
#include "kernels/common/context.h"
#include "kernels/common/gpu.h"

namespace spmm::attention {

// Writes the dot products of the entries.
void run_sddmm(const Problem& problem, const Gpu& gpu, const Context& context);

// Needs values with features. Its scratch is bounded by the card's size: under 6 MB on an H100.
void run_attention(const Problem& problem, const Gpu& gpu, const Context& context);

}  // namespace spmm::attention
