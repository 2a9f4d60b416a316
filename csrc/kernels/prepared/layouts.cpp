// The list of layouts; torch_spmm/_prepared/layouts/__init__.py has the packers'.
#include "kernels/prepared/layout.h"

namespace spmm::prepared {

extern const Layout kTiles, kTwoOfFour, kBlocks, kBlockPlan;

std::span<const Layout* const> layouts() {
  static constexpr std::array kAll{&kCsr, &kTiles, &kTwoOfFour, &kBlocks, &kBlockPlan, &kDense};
  return kAll;
}

}  // namespace spmm::prepared
