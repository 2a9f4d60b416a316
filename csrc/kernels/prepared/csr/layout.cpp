// The CSR arrays, for the stateless kernels and the paths "few" and "short", which know the longest
// row.
#include <algorithm>

#include "kernels/csr/shapes.h"
#include "kernels/prepared/costs.h"
#include "kernels/prepared/cpu_costs.h"

namespace spmm::prepared {

void run_csr(const Product& product, const Launch& launch);
void run_few(const Product& product, const Launch& launch);
void run_short(const Product& product, const Launch& launch);
void expand_csr(const Product& product, const Slab& slab, const Launch& launch);

namespace {

constexpr Part kParts[] = {
    {"crow", Element::kIndex}, {"col", Element::kIndex}, {"values", Element::kValue}};
constexpr std::string_view kNumbers[] = {"longest_row"};

std::optional<Sizes> sizes(const csr::Problem& p, const Numbers& /*numbers*/) {
  return Sizes{p.rows + 1, p.nnz, p.nnz};
}

void inform(csr::Problem& p, const Packed& packed) {
  p.longest_row = std::clamp<int64_t>(packed.numbers[0], 0, p.nnz);
}

double expected_time(const Product& product) {
  const auto& [p, packed, device] = product;
  if (!device.gpu) return csr_time_on_cpu(p, device);
  return repacking_time(product) + csr::expected_time(p, *device.gpu, device.generation);
}

bool has_few_columns(const Product& product) {
  const csr::Problem& p = product.problem;
  return product.device.gpu && p.reduce == Reduce::kSum && p.batch == 1 && p.width > 1 &&
         p.width <= kFewColumns && p.b.row_stride == 1 && p.inner > 0 && csr::fits_32_bits(p);
}

// Estimates: a clock for each line of b that 32 entries touch, and 700 for each 128 of a row.
double few_time(const Product& product) {
  const csr::Problem& p = product.problem;
  const double line = 128.0 / element_bytes(p.dtype);
  const double lines = std::min(32.0, 1 + 32 * real(p.inner) / (line * (p.mean_row() + 1)));
  const double loads = real(p.nnz) / 32 + real(p.rows);
  const double gathering = loads * kFewColumns * lines / product.device.gpu->multiprocessors;
  const double clocks = std::max(gathering, 700 * real(ceil_div(p.longest_row, 128)));
  const double reading = real(p.nnz) * (4 + element_bytes(p.dtype)) / product.device.gpu->bytes();
  return 3 + std::max(reading, clocks / product.device.gpu->clocks());
}

bool has_short_rows(const Product& product) {
  const csr::Problem& p = product.problem;
  return product.device.gpu && p.reduce == Reduce::kSum && p.batch == 1 && p.out_row_stride == 1 &&
         p.longest_row <= 64 && p.rows > 0 && p.width > 0 && p.inner > 0 && csr::fits_32_bits(p);
}

// Fitted to 244 random layers on an H200, of which four fifths take from 0.8 to 1.3 times this. The
// longest row takes its entries in turn, and each entry's loads take two clocks.
double short_time(const Product& product) {
  const csr::Problem& p = product.problem;
  const Gpu& gpu = *product.device.gpu;
  const ShortShape shape = short_shape(product);
  const int64_t taken = std::min<int64_t>(short_columns(element_bytes(p.dtype)), p.width);
  const int64_t waves =
      ceil_div(shape.down * shape.across, int64_t{kCsrBlocks} * gpu.multiprocessors);
  const double waiting = 0.16 * real(shape.turns * p.longest_row) +
                         real(waves) * (1.13 + 0.27 * real(shape.turns * taken));
  const double clocks = 2 * real(p.nnz) * real(ceil_div(p.width, taken)) / gpu.multiprocessors;
  return waiting / gpu.clock_ratio() + clocks / gpu.clocks();
}

constexpr Path kPaths[] = {
    {"csr", [](const Product&) { return true; }, expected_time, SPMM_IF_CUDA(run_csr)},
    {"few", has_few_columns, few_time, SPMM_IF_CUDA(run_few)},
    {"short", has_short_rows, short_time, SPMM_IF_CUDA(run_short)}};

}  // namespace

ShortShape short_shape(const Product& product) {
  const csr::Problem& p = product.problem;
  const int rows = power_of_two_up_to(p.rows, kCsrThreads);
  const int64_t down = ceil_div(p.rows, rows);
  const int64_t panels =
      ceil_div(p.width, int64_t{kCsrThreads} / rows * short_columns(element_bytes(p.dtype)));
  const int64_t wave = int64_t{kCsrBlocks} * product.device.gpu->multiprocessors;
  const int64_t across = std::clamp<int64_t>(wave / down, 1, panels);
  return {rows, down, across, ceil_div(panels, across)};
}

const Layout kCsr{.name = "csr",
                  .id = 1,
                  .version = 1,
                  .parts = kParts,
                  .numbers = kNumbers,
                  .sizes = sizes,
                  .paths = kPaths,
                  .inform = inform,
                  .expand = SPMM_IF_CUDA(expand_csr)};

}  // namespace spmm::prepared
