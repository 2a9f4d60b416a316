#include "kernels/prepared/wide.h"

#include <algorithm>
#include <cmath>

namespace spmm::prepared {

bool suits_wide_kernel(const Product& product) {
  const csr::Problem& p = product.problem;
  return suits_band_kernels(product) && product.device.generation >= tile::kHopper && p.inner > 0;
}

// The figures are fitted to the layers of a Llama block.
WideChoice choose_wide(const Product& product, StepClocks step, int64_t bytes) {
  const csr::Problem& p = product.problem;
  const int64_t steps = ceil_div(p.inner, kTileColumns);
  const int64_t pairs = std::max(product.device.gpu->multiprocessors / 2, 1);
  WideChoice best{0, 0, INFINITY};
  for (const int columns : {64, 128, 256}) {
    const int64_t work = wide_row_pairs(p) * ceil_div(p.width, columns);
    for (int slices = 1; slices <= std::min<int64_t>(steps, 16); ++slices) {
      if (slice_bytes(p, slices) > kMostSliceBytes || work * (slices - 1) > 2 * pairs) break;
      const double block =
          real(ceil_div(steps, slices)) * (step.fixed + step.per_column * columns) + 2000 +
          12 * columns;
      // On a narrow matrix, each further wave still takes its latency.
      const double waves = real(ceil_div(work * slices, pairs));
      const double multiplying =
          std::max(waves * block, (waves - 1) * 7800) / product.device.gpu->clocks();
      const double adding = slices == 1 ? 0 : 2.5 + real(slice_bytes(p, slices)) / 3e6;
      const double time = 4 + aligning_time(product) + adding +
                          std::max(multiplying, 3 + real(bytes) / product.device.gpu->bytes());
      if (time < best.time) best = {columns, slices, time};
    }
  }
  return best;
}

}  // namespace spmm::prepared
