// The layout that view.h describes.
#include <algorithm>

#include "kernels/prepared/two_of_four/view.h"

namespace spmm::prepared {

void run_two_of_four(const Product& product, const Launch& launch);
void expand_two_of_four(const Product& product, const Slab& slab, const Launch& launch);

namespace {

constexpr Part kParts[] = {{"pairs", Element::kInt32}, {"values", Element::kValue}};

std::optional<Sizes> sizes(const csr::Problem& p, const Numbers& /*numbers*/) {
  const int64_t kept = tile_count(p) * kTileRows * kTileColumns / 2;
  return Sizes{kept / 16, kept};
}

// Clocks for a tile, and for each column of b. docs/performance.md has the measured times.
double expected_time(const Product& product) {
  return band_time(product, 170 + 3.2 * std::min(columns(product.problem), 32.0));
}

constexpr Path kPaths[] = {
    {"2:4", suits_band_kernels, expected_time, SPMM_IF_CUDA(run_two_of_four)}};

}  // namespace

extern const Layout kTwoOfFour{.name = "two_of_four",
                               .id = 4,
                               .version = 1,
                               .parts = kParts,
                               .sizes = sizes,
                               .paths = kPaths,
                               .expand = SPMM_IF_CUDA(expand_two_of_four),
                               .expand_on_cpu = expand_tiles_on_cpu<TwoOfFour>};

}  // namespace spmm::prepared
