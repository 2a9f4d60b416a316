#include "kernels/prepared/costs.h"

#include <cmath>

#include "kernels/csr/shapes.h"

namespace spmm::prepared {
namespace {

bool is_one_sum_from_ampere(const Product& product) {
  const csr::Problem& p = product.problem;
  return product.device.gpu && product.device.generation >= tile::kAmpere &&
         p.reduce == Reduce::kSum && p.batch == 1 && csr::fits_32_bits(p);
}

}  // namespace

// An estimate: one launch, and a read and a write of b.
double repacking_time(const csr::Problem& p) {
  if (p.width == 1 || has_vector_rows(p.b, p.width, p.dtype)) return 0;
  return 2 + 2 * real(p.inner) * columns(p) * element_bytes(p.dtype) / kBytesPerMicrosecond;
}

bool suits_band_kernels(const Product& product) {
  const csr::Problem& p = product.problem;
  const Dense by_columns{p.b.data, 0, p.width > 1 ? p.b.col_stride : 0, p.b.row_stride};
  return is_one_sum_from_ampere(product) && element_bytes(p.dtype) == 2 &&
         has_vector_rows(by_columns, p.inner, p.dtype);
}

// A launch of about 1.7 us, and then waves of bands whose 16 warps take equally many tiles.
double band_time(const Product& product, double clocks_per_tile) {
  const csr::Problem& p = product.problem;
  const double bands = real(ceil_div(p.rows, kTileRows) * ceil_div(p.width, 32));
  const double band_tiles = real(round_up(ceil_div(p.inner, kTileColumns), 16));
  return 1.7 + std::ceil(bands / product.device.gpu->multiprocessors) * band_tiles *
                   clocks_per_tile / kClocksPerMicrosecond;
}

bool suits_tile_kernels(const Product& product) {
  return is_one_sum_from_ampere(product) && product.problem.dtype != DType::kFloat64;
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
