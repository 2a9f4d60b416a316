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

// The factors are estimates, in clocks for each entry or output.
double expected_time(const Product& product) {
  const csr::Problem& p = product.problem;
  if (!product.device.gpu) return csr_time_on_cpu(p, product.device);
  const Gpu& gpu = *product.device.gpu;
  if (csr::takes_panel(p, gpu)) {
    const double share = element_bytes(p.dtype) == 2 ? 0.95 : 0.85;
    return 8 + repacking_time(p) + share * csr::panel_clocks(p, gpu) / kClocksPerMicrosecond;
  }
  const double reading = real(p.nnz) * (4 + element_bytes(p.dtype)) / kBytesPerMicrosecond;
  const double staging = real(p.nnz) * (p.width == 1 ? 0.55 : 1.2) / gpu.multiprocessors;
  const double scattering = csr::scattering_clocks(p, gpu);
  const double clocks = (1.15 * csr::staged_clocks(p, gpu) + staging + scattering) * real(p.batch);
  return 3 + repacking_time(p) + std::max(reading, clocks / kClocksPerMicrosecond);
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
  const double reading = real(p.nnz) * (4 + element_bytes(p.dtype)) / kBytesPerMicrosecond;
  return 3 + std::max(reading, clocks / kClocksPerMicrosecond);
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
                  .expand = SPMM_IF_CUDA(expand_csr)};

}  // namespace spmm::prepared
