// The list of layouts; torch_spmm/_prepared/layouts/__init__.py has the packers'.
#include "kernels/prepared/layout.h"

namespace spmm::prepared {

extern const Layout kTiles, kTwoOfFour, kBlocks, kBlockPlan, kRowPlan;

int64_t Layout::bytes(const csr::Problem& problem, const Numbers& own) const {
  const Sizes counts = sizes(problem, own).value_or(Sizes{});
  int64_t total = 0;
  for (size_t i = 0; i < parts.size(); ++i) {
    total +=
        counts.at(i) * (parts[i].element == Element::kValue ? element_bytes(problem.dtype) : 4);
  }
  return total;
}

std::span<const Layout* const> layouts() {
  static constexpr std::array kAll{&kCsr,       &kTiles,   &kTwoOfFour, &kBlocks,
                                   &kBlockPlan, &kRowPlan, &kDense};
  return kAll;
}

}  // namespace spmm::prepared
