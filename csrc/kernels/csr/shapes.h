// Launch shapes: how a given kernel is laid over a problem, and what that is expected to cost.
#pragma once

#include <algorithm>

#include "kernels/csr/choice.h"

namespace spmm::csr {

// What every kernel but the row kernels needs.
bool fits_32_bits(const Problem& problem);

bool has_32_bit_row_stride(const Problem& problem);

// Whether the panel kernel is expected to beat the staged one.
bool panel_pays(const Problem& problem, const Gpu& gpu);

// Fills in all of `choice` but its kernel and reason.
void shape_launch(const Problem& problem, const Gpu& gpu, const Overrides& overrides,
                  Choice& choice);

}  // namespace spmm::csr
