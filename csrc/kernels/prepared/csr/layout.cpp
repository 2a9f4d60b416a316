// The CSR arrays, for the stateless kernels and the path "few", which know the longest row.
#include <algorithm>

#include "kernels/csr/shapes.h"
#include "kernels/prepared/costs.h"
#include "kernels/prepared/cpu_costs.h"

namespace spmm::prepared {

void run_csr(const Product& product, const Launch& launch);
void run_few(const Product& product, const Launch& launch);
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

constexpr Path kPaths[] = {
    {"csr", [](const Product&) { return true; }, expected_time, SPMM_IF_CUDA(run_csr)},
    {"few", has_few_columns, few_time, SPMM_IF_CUDA(run_few)}};

}  // namespace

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
