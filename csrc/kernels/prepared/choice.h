// The one policy for prepared matrices: the layouts' cost models pick the path of each product, and
// the same models say what each way of storing a matrix would cost. Pure host code.
#pragma once

#include <vector>

#include "kernels/common/slabs.h"
#include "kernels/prepared/layout.h"

namespace spmm::prepared {

// A layout that a matrix holds.
struct Held {
  const Layout* layout = nullptr;
  Packed packed{};
};

struct Holding {
  std::span<const Held> held;  // the storage, and then any plans
  bool may_expand;             // into scratch, for a dense product
};

struct Choice {
  const Held* held = nullptr;
  const Path* path = nullptr;  // null if no path can run the product
  bool expands = false;        // the path is one of the dense layout's, and runs on slabs
  double time = 0;             // expected, in microseconds
};

// Every way to run the product. A storage that has no path of its own for it is expanded, whether
// it may be or not; that takes a cast or a move of an exported program.
std::vector<Choice> choices(const csr::Problem& problem, const Holding& holding,
                            const Device& device);

Choice choose(const csr::Problem& problem, const Holding& holding, const Device& device);

// The rows of each slab: as few slabs of up to kSlabBytes as can be, but at least a band of rows.
int64_t slab_rows(const csr::Problem& problem);

// The expected time of `a @ b`, or of a linear layer, at one width of b; or else a geometric mean
// over widths, in which those up to 32 count most. It is infinite if the storage has no paths of
// its own here. `matrix` gives the sizes and the dtype, and the layouts need no parts.
double typical_time(csr::Problem matrix, std::vector<Held> held, bool may_expand,
                    const Device& device, bool linear, std::optional<int64_t> width);

}  // namespace spmm::prepared
