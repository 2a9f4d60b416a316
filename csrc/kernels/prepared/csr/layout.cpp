// The CSR arrays, for the stateless kernels, which here know a bound on the longest row.
#include <algorithm>

#include "kernels/csr/shapes.h"
#include "kernels/prepared/costs.h"

namespace spmm::prepared {

void run_csr(const Product& product, const Launch& launch);

namespace {

constexpr Part kParts[] = {
    {"crow", Element::kIndex}, {"col", Element::kIndex}, {"values", Element::kValue}};
constexpr std::string_view kNumbers[] = {"longest_row"};

std::optional<Sizes> sizes(const csr::Problem& p, const Numbers& /*numbers*/,
                           const Device& /*device*/) {
  return Sizes{p.rows + 1, p.nnz, p.nnz};
}

// On the CPU the unit is arbitrary, but common to all layouts. An estimate.
double cpu_time(const csr::Problem& p) {
  return (real(p.nnz) * (columns(p) + 12) + 16 * real(p.rows + p.inner) * columns(p)) / 1.2e4;
}

// The factors are estimates, in clocks for each entry or output.
double expected_time(const Product& product) {
  const csr::Problem& p = product.problem;
  if (!product.device.gpu) return cpu_time(p);
  const Gpu& gpu = *product.device.gpu;
  const double reading = real(p.nnz) * (4 + element_bytes(p.dtype)) / kBytesPerMicrosecond;
  const double staging = real(p.nnz) * (p.width == 1 ? 0.55 : 1.2) / gpu.multiprocessors;
  // A transposed result is stored an element at a time.
  const double scattering =
      p.out_col_stride == 1 ? 0 : 1.5 * real(p.rows * p.width) / gpu.multiprocessors;
  const double clocks = (1.15 * csr::staged_clocks(p, gpu) + staging + scattering) * real(p.batch);
  return 3 + repacking_time(p) + std::max(reading, clocks / kClocksPerMicrosecond);
}

constexpr Path kPaths[] = {
    {"csr", [](const Product&) { return true; }, expected_time, SPMM_IF_CUDA(run_csr)}};

}  // namespace

const Layout kCsr{.name = "csr",
                  .id = 1,
                  .version = 1,
                  .parts = kParts,
                  .numbers = kNumbers,
                  .sizes = sizes,
                  .paths = kPaths,
                  .is_plain = true};

}  // namespace spmm::prepared
