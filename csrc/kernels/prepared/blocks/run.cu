// Runs the tile kernels on the stored blocks.
#include "kernels/prepared/costs.h"
#include "kernels/prepared/launch.h"

namespace spmm::prepared {

void run_blocks(const Product& product, const Launch& launch) {
  const auto& [parts, numbers] = product.packed;
  tile::Problem t = transposed(product);
  t.live = static_cast<const uint32_t*>(parts[0]);
  t.strip_starts = static_cast<const int32_t*>(parts[1]);
  t.a = {parts[2], 0, 1, tile::kBlock};
  t.packed_columns = static_cast<int>(numbers[0] * tile::kBlock);
  launch.run(product.device, t);
}

}  // namespace spmm::prepared
