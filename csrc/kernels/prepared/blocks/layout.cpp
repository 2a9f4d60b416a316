// The layout that view.h describes, and its indices alone as a plan beside the CSR arrays. The path
// "blocks" is the kernels of kernels/tile, and "band" a kernel for a few rows of x.
#include "kernels/prepared/blocks/view.h"

namespace spmm::prepared {

void run_blocks(const Product& product, const Launch& launch);
void run_band_of_blocks(const Product& product, const Launch& launch);
void run_block_plan(const Product& product, const Launch& launch);
void expand_blocks(const Product& product, const Slab& slab, const Launch& launch);

namespace {

using tile::kBlock;

constexpr Part kParts[] = {{"words", Element::kInt32},
                           {"strips", Element::kInt32},
                           {"steps", Element::kInt32},
                           {"values", Element::kValue}};
constexpr std::string_view kNumbers[] = {"blocks"};

std::optional<Sizes> sizes(const csr::Problem& p, const Numbers& numbers) {
  const int64_t blocks = numbers[0];
  if (blocks <= 0 || blocks >= tile::kMaxSize / kBlock) return std::nullopt;
  const int64_t groups = ceil_div(p.rows, tile::kGroupColumns);
  return Sizes{groups * ceil_div(p.inner, kBlock), groups * tile::kStrips + 1, blocks,
               blocks * kBlockSize};
}

double blocks_time(const Product& product) {
  const csr::Problem& p = product.problem;
  const int64_t all = ceil_div(p.rows, kBlock) * ceil_div(p.inner, kBlock);
  return tile_kernel_time(product, real(product.packed.numbers[0]) / real(all));
}

// Clocks for a tile of two blocks, and for each column of b. An estimate.
double band_of_blocks_time(const Product& product) {
  const csr::Problem& p = product.problem;
  const double live = real(product.packed.numbers[0]) / real(2 * tile_count(p));
  return band_time(product, live * (420 + 3.2 * band_columns(p)), 0);
}

// The entries are first scattered into zeroed blocks. An estimate.
double planned_time(const Product& product) {
  const csr::Problem& p = product.problem;
  const double bytes = real(product.packed.numbers[0]) * kBlockSize * element_bytes(p.dtype);
  return 5 + (2 * bytes + 16 * real(p.nnz)) / product.device.gpu->bytes() + blocks_time(product);
}

constexpr Path kPaths[] = {
    {"blocks", suits_tile_kernels, blocks_time, SPMM_IF_CUDA(run_blocks)},
    {"band", suits_band_kernels, band_of_blocks_time, SPMM_IF_CUDA(run_band_of_blocks)}};
constexpr Path kPlanned[] = {
    {"blocks", suits_tile_kernels, planned_time, SPMM_IF_CUDA(run_block_plan)}};

}  // namespace

extern const Layout kBlocks{.name = "blocks",
                            .id = 5,
                            .version = 1,
                            .parts = kParts,
                            .numbers = kNumbers,
                            .sizes = sizes,
                            .paths = kPaths,
                            .expand = SPMM_IF_CUDA(expand_blocks),
                            .expand_on_cpu = expand_tiles_on_cpu<Blocks>};

extern const Layout kBlockPlan{.name = "block_plan",
                               .id = 2,
                               .version = 1,
                               .parts = std::span(kParts).first(3),
                               .numbers = kNumbers,
                               .sizes = sizes,
                               .paths = kPlanned};

}  // namespace spmm::prepared
