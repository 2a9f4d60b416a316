// Launch shapes: how a given kernel is laid over a problem, and what that is expected to cost.
#pragma once

#include <algorithm>

#include "kernels/common/gpu.h"
#include "kernels/csr/choice.h"

namespace spmm::csr {

// Up to this many entries, a narrow product takes hardly longer than a launch. An estimate.
constexpr int64_t kSmallEntries = 300'000;

// Whether M, K and the bytes of a row of the result are below 2^31, as every kernel but the row
// kernels needs.
bool fits_32_bits(const Problem& problem);

bool has_32_bit_row_stride(const Problem& problem);

// Whether those kernels can run the problem.
bool suits_scan(const Problem& problem);
bool suits_planned(const Problem& problem);

// Whether the planned kernel would read b from device memory, rather than keep it in L2.
bool planned_streams(const Problem& problem);

// Whether the panel kernel is expected to beat the staged one.
bool takes_panel(const Problem& problem, const Gpu& gpu);

// Expected clocks for one item in the staged kernel, and for all in the panel kernel with packing.
double staged_clocks(const Problem& problem, const Gpu& gpu);
double panel_clocks(const Problem& problem, const Gpu& gpu);

// What the staged kernel takes more to store a transposed result, an element at a time.
double scattering_clocks(const Problem& problem, const Gpu& gpu);

// The microseconds of the panel or the staged kernel, without any copy of b.
double gathering_time(const Problem& problem, const Gpu& gpu);

// Fills in all of `choice` but its kernel and reason.
void shape_launch(const Problem& problem, const Gpu& gpu, const Overrides& overrides,
                  Choice& choice);

}  // namespace spmm::csr
