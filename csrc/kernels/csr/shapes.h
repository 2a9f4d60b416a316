// Launch shapes: how a given kernel is laid over a problem, and what that is expected to cost.
#pragma once

#include <algorithm>

#include "kernels/csr/choice.h"

namespace spmm::csr {

// Up to this many entries, a product with a vector takes hardly longer than a launch. An estimate.
constexpr int64_t kSmallEntries = 300'000;

// Whether M, K and the bytes of a row of the result are below 2^31, as every kernel but the row
// kernels needs.
bool fits_32_bits(const Problem& problem);

bool has_32_bit_row_stride(const Problem& problem);

// Whether the panel kernel is expected to beat the staged one.
bool panel_pays(const Problem& problem, const Gpu& gpu);

// Expected clocks for one item in the staged kernel, and for all in the panel kernel once packed.
double staged_clocks(const Problem& problem, const Gpu& gpu);
double packed_panel_clocks(const Problem& problem, const Gpu& gpu);

// How b's rows are divided into phases on this card, if the panel kernel can take that many.
std::optional<PanelShape> panel_phases_for(const Problem& problem, const Gpu& gpu);

// The choice that runs the panel kernel on a layout that is packed already, with the given phases
// and capacity.
Choice prepacked_panel(const Problem& problem, const Gpu& gpu, const PanelShape& layout);

// Fills in all of `choice` but its kernel and reason.
void shape_launch(const Problem& problem, const Gpu& gpu, const Overrides& overrides,
                  Choice& choice);

}  // namespace spmm::csr
