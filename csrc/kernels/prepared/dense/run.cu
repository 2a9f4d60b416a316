// Runs the tile kernels with every block live.
#include "kernels/prepared/costs.h"
#include "kernels/prepared/launch.h"

namespace spmm::prepared {

void run_split(const Product& product, const Launch& launch) {
  tile::Problem t = transposed(product);
  t.a = {product.packed.parts[0], 0, 1, t.inner};
  launch.run(product.device, t);
}

}  // namespace spmm::prepared
