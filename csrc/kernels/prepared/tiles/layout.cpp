// Half-precision weights as compressed tiles of 32 x 64, for a few rows of x at a time. It
// multiplies absent entries as zeros.
//
// Tiles run along each band of 32 rows. `starts` gives the first entry of each, counting in fours:
// a tile's entries are padded to a multiple of four by repeating some. An entry is its place in the
// tile << 16 | the bits of its value.
#include <algorithm>

#include "kernels/prepared/costs.h"

namespace spmm::prepared {

void run_tiles(const Product& product, const Launch& launch);

namespace {

constexpr Part kParts[] = {{"starts", Element::kInt32}, {"entries", Element::kInt32}};
constexpr std::string_view kNumbers[] = {"fours"};

std::optional<Sizes> sizes(const csr::Problem& p, const Numbers& numbers,
                           const Device& /*device*/) {
  if (numbers[0] < 0 || numbers[0] >= 1 << 30) return std::nullopt;
  return Sizes{tile_count(p) + 1, 4 * numbers[0]};
}

// Clocks for a tile, for each column of b and for a full tile's entries. At 4096 x 4096 with 10%
// kept, an H100 gives 2.06x and 1.84x the dense layer at batch 1 and 16.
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
                           .paths = kPaths};

}  // namespace spmm::prepared
