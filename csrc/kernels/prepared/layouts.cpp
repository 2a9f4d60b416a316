// The list of layouts; torch_spmm/_prepared/layouts/__init__.py has the packers'.
#include "kernels/prepared/layout.h"

namespace spmm::prepared {

extern const Layout kPanel, kTiles, kTwoOfFour, kBlocks;

std::span<const Layout* const> layouts() {
  static constexpr std::array kAll{&kCsr, &kPanel, &kTiles, &kTwoOfFour, &kBlocks, &kDense};
  return kAll;
}

}  // namespace spmm::prepared
