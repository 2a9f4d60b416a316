// The layout that view.h describes. The path "tiles" is band.cu, and "wide" is wide.cu.
#include "kernels/prepared/tiles/view.h"
#include "kernels/prepared/wide.h"

namespace spmm::prepared {

extern const Layout kTiles;

void run_tiles(const Product& product, const Launch& launch);
void run_tiles_wide(const Product& product, const WideChoice& choice, const Launch& launch);
void expand_entries(const Product& product, const Slab& slab, const Launch& launch);

namespace {

constexpr Part kParts[] = {
    {"starts", Element::kInt32}, {"places", Element::kInt32}, {"values", Element::kValue}};
constexpr std::string_view kNumbers[] = {"fours"};

std::optional<Sizes> sizes(const csr::Problem& p, const Numbers& numbers) {
  if (numbers[0] < 0 || numbers[0] >= 1 << 30) return std::nullopt;
  return Sizes{tile_count(p) + 1, 2 * numbers[0], 4 * numbers[0]};
}

double kept(const csr::Problem& p) { return real(p.nnz) / (dense_elements(p) + 1); }

// Clocks for a tile, for each column of b and for a full tile's entries. These and the next are
// fitted to a Llama block.
double few_time(const Product& product) {
  const csr::Problem& p = product.problem;
  return band_time(product, 85 + 2.3 * band_columns(p) + 550 * kept(p), kTiles.bytes(product));
}

WideChoice wide_choice(const Product& product) {
  return choose_wide(product, {400 + 1500 * kept(product.problem), 3.5}, kTiles.bytes(product));
}

constexpr Path kPaths[] = {{"tiles", suits_band_kernels, few_time, SPMM_IF_CUDA(run_tiles)},
                           wide_path<wide_choice, SPMM_IF_CUDA(run_tiles_wide)>()};

}  // namespace

const Layout kTiles{.name = "tiles",
                    .id = 3,
                    .version = 1,
                    .parts = kParts,
                    .numbers = kNumbers,
                    .sizes = sizes,
                    .paths = kPaths,
                    .expand = SPMM_IF_CUDA(expand_entries),
                    .expand_on_cpu = expand_tiles_on_cpu<Tiles>};

}  // namespace spmm::prepared
