// The 32 x 32 blocks that hold an entry, for the kernels of kernels/tile, whose problem.h describes
// the live `words` and the strips' `starts`. `rows` has the blocks, strip after strip.
#include "kernels/prepared/costs.h"

namespace spmm::prepared {

void run_blocks(const Product& product, const Launch& launch);

namespace {

using tile::kBlock;

constexpr Part kParts[] = {
    {"words", Element::kInt32}, {"starts", Element::kInt32}, {"rows", Element::kValue}};
constexpr std::string_view kNumbers[] = {"blocks"};

std::optional<Sizes> sizes(const csr::Problem& p, const Numbers& numbers,
                           const Device& /*device*/) {
  const int64_t blocks = numbers[0];
  if (blocks <= 0 || blocks >= tile::kMaxSize / kBlock) return std::nullopt;
  const int64_t groups = ceil_div(p.rows, tile::kGroupColumns);
  return Sizes{groups * ceil_div(p.inner, kBlock), groups * tile::kStrips,
               blocks * kBlock * kBlock};
}

double expected_time(const Product& product) {
  const csr::Problem& p = product.problem;
  const int64_t all = ceil_div(p.rows, kBlock) * ceil_div(p.inner, kBlock);
  return tile_kernel_time(product, real(product.packed.numbers[0]) / real(all));
}

constexpr Path kPaths[] = {{"blocks", suits_tile_kernels, expected_time, SPMM_IF_CUDA(run_blocks)}};

}  // namespace

extern const Layout kBlocks{.name = "blocks",
                            .id = 5,
                            .version = 1,
                            .parts = kParts,
                            .numbers = kNumbers,
                            .sizes = sizes,
                            .paths = kPaths};

}  // namespace spmm::prepared
