// The one policy for prepared matrices: the layouts' cost models pick the path of each product, and
// the same models decide which layouts are worth building. Pure host code.
#pragma once

#include <vector>

#include "kernels/prepared/layout.h"

namespace spmm::prepared {

// A layout that a matrix holds.
struct Held {
  const Layout* layout = nullptr;
  Packed packed{};
};

struct Choice {
  const Held* held = nullptr;
  const Path* path = nullptr;  // null if no path can run the product
  double weighted_time = 0;
};

Choice choose(const csr::Problem& problem, std::span<const Held> held, const Device& device);

// Those of the candidates without which some product would be noticeably slower; the first is
// always among them. `matrix` gives the sizes and the dtype. With a `width`, only products of that
// width count. A candidate needs no parts, and numbers that are not known yet may be zeros.
std::vector<const Layout*> worth_holding(const csr::Problem& matrix, std::vector<Held> candidates,
                                         const Device& device, std::optional<int64_t> width);

}  // namespace spmm::prepared
