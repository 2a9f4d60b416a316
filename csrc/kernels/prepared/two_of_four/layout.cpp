// The layout that view.h describes. The path "2:4" is band.cu, and "wide" is wide.cu.
#include "kernels/prepared/two_of_four/view.h"
#include "kernels/prepared/wide.h"

namespace spmm::prepared {

extern const Layout kTwoOfFour;

void run_two_of_four(const Product& product, const Launch& launch);
void run_two_of_four_wide(const Product& product, const WideChoice& choice, const Launch& launch);
void expand_two_of_four(const Product& product, const Slab& slab, const Launch& launch);

namespace {

constexpr Part kParts[] = {
    {"starts", Element::kInt32}, {"picks", Element::kInt32}, {"values", Element::kValue}};
constexpr std::string_view kNumbers[] = {"eights"};

std::optional<Sizes> sizes(const csr::Problem& p, const Numbers& numbers) {
  if (numbers[0] < 0 || numbers[0] >= 1 << 30) return std::nullopt;
  const int64_t tiles = tile_count(p);
  return Sizes{tiles + 1, tiles * TwoOfFour::kLanes * (numbers[0] > 0 ? 3 : 2),
               tiles * TwoOfFour::kMainValues + 8 * numbers[0]};
}

// Clocks for a tile, and for each column of b. These and the next are fitted to a Llama block.
double few_time(const Product& product) {
  const double width = band_columns(product.problem);
  const double clocks = TwoOfFour(product).has_remainder() ? 150 + 2 * width : 110 + 1.2 * width;
  return band_time(product, clocks, kTwoOfFour.bytes(product));
}

WideChoice wide_choice(const Product& product) {
  const StepClocks step =
      TwoOfFour(product).has_remainder() ? StepClocks{350, 6.5} : StepClocks{300, 2.5};
  return choose_wide(product, step, kTwoOfFour.bytes(product));
}

constexpr Path kPaths[] = {{"2:4", suits_band_kernels, few_time, SPMM_IF_CUDA(run_two_of_four)},
                           wide_path<wide_choice, SPMM_IF_CUDA(run_two_of_four_wide)>()};

}  // namespace

const Layout kTwoOfFour{.name = "two_of_four",
                        .id = 4,
                        .version = 2,
                        .parts = kParts,
                        .numbers = kNumbers,
                        .sizes = sizes,
                        .paths = kPaths,
                        .expand = SPMM_IF_CUDA(expand_two_of_four),
                        .expand_on_cpu = expand_tiles_on_cpu<TwoOfFour>};

}  // namespace spmm::prepared
