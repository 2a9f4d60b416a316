// Half-precision weights with at most two entries in every four adjacent columns, for the sparse
// tensor cores. It multiplies absent entries as zeros.
//
// For each tile of each band, in the order of MMA fragments: 2 KiB of `values`, and in `places` two
// bits for each, which give its column among its four.
#include <algorithm>

#include "kernels/prepared/costs.h"

namespace spmm::prepared {

void run_two_of_four(const Product& product, const Launch& launch);

namespace {

constexpr Part kParts[] = {{"values", Element::kValue}, {"places", Element::kInt32}};

std::optional<Sizes> sizes(const csr::Problem& p, const Numbers& /*numbers*/,
                           const Device& /*device*/) {
  const int64_t kept = tile_count(p) * kTileRows * kTileColumns / 2;
  return Sizes{kept, kept / 16};
}

// Clocks for a tile, and for each column of b. At 4096 x 4096 an H100 gives 1.76x, 1.60x and 1.29x
// the dense layer at batch 1, 16 and 32.
double expected_time(const Product& product) {
  return band_time(product, 170 + 3.2 * std::min(columns(product.problem), 32.0));
}

constexpr Path kPaths[] = {
    {"2:4", suits_band_kernels, expected_time, SPMM_IF_CUDA(run_two_of_four)}};

}  // namespace

extern const Layout kTwoOfFour{
    .name = "two_of_four", .id = 4, .version = 1, .parts = kParts, .sizes = sizes, .paths = kPaths};

}  // namespace spmm::prepared
