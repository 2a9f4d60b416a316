// Times are modelled on an H100, and scale with the number of multiprocessors.
#include "kernels/prepared/choice.h"

#include <cmath>

#include "kernels/csr/shapes.h"

namespace spmm::prepared {
namespace {

using csr::Problem;

constexpr double kClocksPerMicrosecond = 1900;
constexpr double kBytesPerMicrosecond = 2.7e6;

double real(int64_t count) { return static_cast<double>(count); }

double columns(const Problem& p) { return real(p.width * p.batch); }

double dense_elements(const Problem& p) { return real(p.rows) * real(p.inner); }

double gpu_dense(const Problem& p, bool tf32) {
  const int bytes = element_bytes(p.dtype);
  const bool plain_float = p.dtype == DType::kFloat32 && !tf32;
  const double products_per_microsecond = bytes == 2                  ? 4e8
                                          : plain_float || bytes == 8 ? 2.6e7
                                                                      : 2e8;
  const double reading = dense_elements(p) * bytes / kBytesPerMicrosecond;
  const double n = columns(p);
  const double multiplying = dense_elements(p) * n / products_per_microsecond;
  if (!plain_float) return 3 + std::max(reading, multiplying);
  // SGEMM is far from both limits on a few columns, and further with a fused bias.
  const double slack = n > 8 && p.input.data != nullptr ? 2.9 : n > 4 ? 1.7 : 1;
  return 3 + std::min(n, 64.0) / 4 + std::max(slack * reading, multiplying);
}

double gpu_bands(const Problem& p, const Gpu& gpu, double clocks_per_tile) {
  const double bands = real(ceil_div(p.rows, kTileRows) * ceil_div(p.width, 32));
  const double band_tiles = real(round_up(ceil_div(p.inner, kTileColumns), 16));
  return 1.7 + std::ceil(bands / gpu.multiprocessors) * band_tiles * clocks_per_tile /
                   kClocksPerMicrosecond;
}

double gpu_tiles(const Problem& p, const Gpu& gpu) {
  return gpu_bands(p, gpu,
                   110 + 3.2 * std::min(columns(p), 32.0) + 650 * real(p.nnz) / dense_elements(p));
}

double gpu_two_of_four(const Problem& p, const Gpu& gpu) {
  return gpu_bands(p, gpu, 170 + 3.2 * std::min(columns(p), 32.0));
}

// What a column-major b costs the kernels that want rows.
double repacking(const Problem& p) {
  if (p.width == 1 || has_vector_rows(p.b, p.width, p.dtype)) return 0;
  return 2 + 2 * real(p.inner) * columns(p) * element_bytes(p.dtype) / kBytesPerMicrosecond;
}

double gpu_csr(const Problem& p, const Gpu& gpu) {
  const double reading = real(p.nnz) * (4 + element_bytes(p.dtype)) / kBytesPerMicrosecond;
  const double staging = real(p.nnz) * (p.width == 1 ? 0.55 : 1.2) / gpu.multiprocessors;
  // A transposed result is stored an element at a time.
  const double scattering =
      p.out_col_stride == 1 ? 0 : 1.5 * real(p.rows * p.width) / gpu.multiprocessors;
  const double clocks = (1.15 * csr::staged_clocks(p, gpu) + staging + scattering) * real(p.batch);
  return 3 + repacking(p) + std::max(reading, clocks / kClocksPerMicrosecond);
}

bool suits_tile_kernels(const Problem& p) {
  return p.reduce == Reduce::kSum && p.batch == 1 && p.dtype != DType::kFloat64 &&
         csr::fits_32_bits(p);
}

// In arbitrary but common units: a core multiplies dense matrices several times as fast per
// product, unless it waits for memory.
double cpu_time(Path path, const Problem& p) {
  if (path == Path::kDense) return dense_elements(p) * (columns(p) + 12) / 5e4;
  return (real(p.nnz) * (columns(p) + 12) + 16 * real(p.rows + p.inner) * columns(p)) / 1.2e4;
}

}  // namespace

tile::Problem transposed(const Problem& p, const Layouts& layouts) {
  const auto flipped = [](const Dense& x) { return Dense{x.data, 0, x.col_stride, x.row_stride}; };
  tile::Problem t;
  t.dtype = p.dtype;
  t.tf32 = layouts.tf32;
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

bool can_run(Path path, const Problem& p, const Layouts& layouts) {
  switch (path) {
    case Path::kPanel:
      // A minimum needs negated weights, and the layout holds them as they are.
      return layouts.panel && p.reduce != Reduce::kMin && csr::fits_32_bits(p) &&
             p.batch * p.rows * p.width < int64_t{1} << 36;
    case Path::kTiles:
    case Path::kTwoOfFour:
      return (path == Path::kTiles ? layouts.tiles : layouts.two_of_four) &&
             p.reduce == Reduce::kSum && p.batch == 1 && p.width <= 4096 && csr::fits_32_bits(p) &&
             has_vector_rows({p.b.data, 0, p.width > 1 ? p.b.col_stride : 0, p.b.row_stride},
                             p.inner, p.dtype);
    case Path::kBlocks:
      return layouts.blocks > 0 && suits_tile_kernels(p);
    case Path::kSplit:
      return layouts.split && !layouts.tf32 && suits_tile_kernels(p);
    case Path::kDense:
      return layouts.dense && p.reduce == Reduce::kSum;
    default:
      return true;
  }
}

double expected_time(Path path, const Problem& p, const Layouts& layouts,
                     const std::optional<Gpu>& gpu) {
  if (!gpu) return cpu_time(path, p);
  switch (path) {
    case Path::kPanel:
      return 8 + repacking(p) +
             (element_bytes(p.dtype) == 2 ? 0.95 : 0.85) * csr::packed_panel_clocks(p, *gpu) /
                 kClocksPerMicrosecond;
    case Path::kTiles:
      return gpu_tiles(p, *gpu);
    case Path::kTwoOfFour:
      return gpu_two_of_four(p, *gpu);
    case Path::kBlocks:
      return tile::expected_time(transposed(p, layouts), *gpu, layouts.generation,
                                 real(layouts.blocks) / real(ceil_div(p.rows, tile::kBlock) *
                                                             ceil_div(p.inner, tile::kBlock)));
    case Path::kSplit:
      return tile::expected_time(transposed(p, layouts), *gpu, layouts.generation, 1);
    case Path::kDense:
      return gpu_dense(p, layouts.tf32) * 132 / gpu->multiprocessors;
    default:
      return gpu_csr(p, *gpu);
  }
}

Path choose(const Problem& p, const Layouts& layouts, const std::optional<Gpu>& gpu) {
  Path best = Path::kCsr;
  double least = expected_time(best, p, layouts, gpu);
  for (const Path path :
       {Path::kPanel, Path::kTiles, Path::kTwoOfFour, Path::kBlocks, Path::kSplit, Path::kDense}) {
    if (!can_run(path, p, layouts)) continue;
    // A close call goes to the dense product, which is what the user had before.
    const double time = expected_time(path, p, layouts, gpu) * (path == Path::kDense ? 0.9 : 1);
    if (time >= least) continue;
    best = path;
    least = time;
  }
  return best;
}

}  // namespace spmm::prepared
