#include "kernels/fused/choice.h"

#include <algorithm>

#include "kernels/tile/choice.h"

namespace spmm::fused {
namespace {

// A step takes a fixed time and some for each row and product; the weights come from device memory
// once, and the sums pass through it.
double expected_time(const Problem& p, const Gpu& gpu, const Choice& choice) {
  const int64_t blocks =
      ceil_div(p.batch, choice.rows) * ceil_div(p.width, kOutputs) * choice.slices;
  const int64_t steps = ceil_div(ceil_div(p.inner, kStep), choice.slices);
  const double step = 0.5 + choice.rows * (p.planes == 1 ? 3 : 6) / 440.0;
  const double multiplying = static_cast<double>(ceil_div(blocks, gpu.multiprocessors)) *
                             (2 + static_cast<double>(steps) * step);
  const double reading = 4.0 * p.inner * p.width / 2.5e6;
  return 4 + std::max(multiplying, reading) + static_cast<double>(choice.sums_bytes(p)) / 2e6;
}

}  // namespace

std::optional<Choice> choose(const Problem& p, const Gpu& gpu, int generation) {
  // The weights are read in pairs, and with three planes along the inputs.
  const Dense& w = p.weight;
  const int64_t stride = w.row_stride == 1                    ? w.col_stride
                         : w.col_stride == 1 && p.planes == 1 ? w.row_stride
                                                              : 1;
  const bool has_pairs = (p.inner | p.width | stride) % 2 == 0 &&
                         reinterpret_cast<uintptr_t>(w.data) % (2 * sizeof(float)) == 0;
  if (generation < tile::kHopper || !has_pairs || p.inner == 0) return std::nullopt;
  std::optional<Choice> best;
  for (const int rows : {32, 64, 128}) {
    for (int slices = 1; slices <= 16 && slices <= ceil_div(p.inner, kStep); ++slices) {
      Choice trial{rows, slices, 0};
      if (p.x_bytes() + trial.sums_bytes(p) > kSlabBytes) break;
      trial.time = expected_time(p, gpu, trial);
      if (!best || trial.time < best->time) best = trial;
    }
  }
  return best;
}

}  // namespace spmm::fused
