#include "kernels/prepared/costs.h"

#include <algorithm>
#include <cmath>

#include "kernels/csr/shapes.h"

namespace spmm::prepared {
namespace {

bool is_one_sum_from_ampere(const Product& product) {
  const csr::Problem& p = product.problem;
  return product.device.gpu && product.device.generation >= tile::kAmpere &&
         p.reduce == Reduce::kSum && p.batch == 1 && csr::fits_32_bits(p);
}

// An estimate: one launch, and a read and a write of b.
double copying_time(const Product& product) {
  const csr::Problem& p = product.problem;
  return 2 + 2 * real(p.inner) * columns(p) * element_bytes(p.dtype) / product.device.gpu->bytes();
}

int64_t band_count(const csr::Problem& p) {
  return ceil_div(p.rows, kTileRows) * ceil_div(p.width, 32);
}

}  // namespace

double repacking_time(const Product& product) {
  const csr::Problem& p = product.problem;
  if (p.width == 1 || has_vector_rows(p.b, p.width, p.dtype)) return 0;
  // Few entries gather from b as it lies. An estimate.
  const double products = real(p.nnz) * columns(p);
  return std::min(copying_time(product), std::min(products / 1e4, 2.0) + products / 3e5);
}

bool has_aligned_columns(const csr::Problem& p) {
  if (p.inner == 0) return true;
  const Dense by_columns{p.b.data, 0, p.width > 1 ? p.b.col_stride : p.inner, p.b.row_stride};
  return has_vector_rows(by_columns, p.inner, p.dtype) && by_columns.row_stride >= p.inner;
}

double aligning_time(const Product& product) {
  return has_aligned_columns(product.problem) ? 0 : copying_time(product);
}

bool suits_band_kernels(const Product& product) {
  return is_one_sum_from_ampere(product) && element_bytes(product.problem.dtype) == 2;
}

// Clusters of over two blocks do not reach all multiprocessors: 32 of four took two turns on 132.
BandShape band_shape(const Product& product) {
  const csr::Problem& p = product.problem;
  const int multiprocessors = product.device.gpu->multiprocessors;
  const int64_t bands = band_count(p);
  const int64_t tiles = ceil_div(p.inner, kTileColumns);
  const bool has_clusters = product.device.generation >= tile::kHopper;
  int slices = 1;
  for (int more = 2; has_clusters && more <= 8 && more <= tiles / kMostBandWarps; more *= 2) {
    if (bands * more <= (more == 2 ? multiprocessors : multiprocessors * 3 / 4)) slices = more;
  }
  // Warps share the tiles, and then store the columns. All blocks run at once if four warps each
  // allow it.
  int warps = std::max(power_of_two_up_to(std::max(tiles, p.width), kMostBandWarps), 4);
  const int64_t together = ceil_div(bands, multiprocessors);
  const int64_t resident = int64_t{resident_bands(p.width)} * kMostBandWarps;
  while (warps > 4 && together * warps > resident) warps /= 2;
  const bool is_alone = has_clusters && together == 1;
  return {warps, slices, is_alone ? product.device.gpu->shared_bytes / 2 + 1024 : 0};
}

// Fitted to the layers of a Llama block. A launch, the first loads and the last sums take 2.4 us.
double band_time(const Product& product, double clocks_per_tile, int64_t bytes) {
  const csr::Problem& p = product.problem;
  const BandShape shape = band_shape(product);
  const int64_t blocks =
      ceil_div(band_count(p) * shape.slices, product.device.gpu->multiprocessors);
  const int64_t own = ceil_div(ceil_div(p.inner, kTileColumns), shape.slices);
  const int64_t tiles =
      round_up(own, std::clamp(power_of_two_up_to(own, shape.warps), 4, shape.warps));
  // However few its tiles are, a block takes its share of a wave that is bound by latency.
  const double waiting = real(blocks) * (0.2 + 0.022 * band_columns(p));
  return 2.4 + 0.04 * band_columns(p) + (shape.slices > 1 ? 0.5 : 0) + aligning_time(product) +
         std::max({real(blocks * tiles) * clocks_per_tile / product.device.gpu->clocks(),
                   real(bytes) / product.device.gpu->bytes(), blocks > 1 ? waiting : 0});
}

bool suits_tile_kernels(const Product& product) {
  return is_one_sum_from_ampere(product) && product.problem.dtype != DType::kFloat64 &&
         !product.problem.has_device_factors();
}

tile::Problem transposed(const Product& product) {
  const csr::Problem& p = product.problem;
  const auto flipped = [](const Dense& x) { return Dense{x.data, 0, x.col_stride, x.row_stride}; };
  tile::Problem t;
  t.dtype = p.dtype;
  t.tf32 = product.device.tf32;
  t.rows = static_cast<int>(p.width);
  t.inner = static_cast<int>(p.inner);
  t.width = static_cast<int>(p.rows);
  t.w = flipped(p.b);
  t.input = flipped(p.input);
  t.alpha = static_cast<float>(p.alpha);
  t.beta = static_cast<float>(p.beta);
  t.activation = p.activation;
  t.out = p.out;
  t.out_row_stride = p.out_col_stride;
  t.out_col_stride = p.out_row_stride;
  return t;
}

double tile_kernel_time(const Product& product, double live) {
  const Device& device = product.device;
  return tile::expected_time(transposed(product), *device.gpu, device.generation, live);
}

}  // namespace spmm::prepared
