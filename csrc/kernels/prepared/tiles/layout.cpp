// The layout that view.h describes.
#include <algorithm>

#include "kernels/prepared/tiles/view.h"

namespace spmm::prepared {

void run_tiles(const Product& product, const Launch& launch);
void expand_entries(const Product& product, const Slab& slab, const Launch& launch);

namespace {

constexpr Part kParts[] = {
    {"starts", Element::kInt32}, {"places", Element::kInt32}, {"values", Element::kValue}};
constexpr std::string_view kNumbers[] = {"fours"};

std::optional<Sizes> sizes(const csr::Problem& p, const Numbers& numbers) {
  if (numbers[0] < 0 || numbers[0] >= 1 << 30) return std::nullopt;
  return Sizes{tile_count(p) + 1, 2 * numbers[0], 4 * numbers[0]};
}

// Clocks for a tile, for each column of b and for a full tile's entries. docs/performance.md has
// the times that they were fitted to.
double expected_time(const Product& product) {
  const csr::Problem& p = product.problem;
  return band_time(product,
                   110 + 3.2 * std::min(columns(p), 32.0) + 650 * real(p.nnz) / dense_elements(p));
}

constexpr Path kPaths[] = {{"tiles", suits_band_kernels, expected_time, SPMM_IF_CUDA(run_tiles)}};

}  // namespace

extern const Layout kTiles{.name = "tiles",
                           .id = 3,
                           .version = 1,
                           .parts = kParts,
                           .numbers = kNumbers,
                           .sizes = sizes,
                           .paths = kPaths,
                           .expand = SPMM_IF_CUDA(expand_entries),
                           .expand_on_cpu = expand_tiles_on_cpu<Tiles>};

}  // namespace spmm::prepared
