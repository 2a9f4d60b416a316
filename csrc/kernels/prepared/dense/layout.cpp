// The matrix with its zeros, by rows. The path "split" is our own float32 kernel, and "dense" is
// PyTorch's product.
#include <algorithm>

#include "kernels/prepared/costs.h"

namespace spmm::prepared {

void run_split(const Product& product, const Launch& launch);

namespace {

constexpr Part kParts[] = {{"values", Element::kValue}};

std::optional<Sizes> sizes(const csr::Problem& p, const Numbers& /*numbers*/) {
  return Sizes{p.rows * p.inner};
}

// The part is missing where the values would have to be cast or copied first.
bool can_split(const Product& product) {
  return product.packed.parts[0] != nullptr && product.problem.dtype == DType::kFloat32 &&
         !product.device.tf32 && suits_tile_kernels(product);
}

// At 4096 x 4096 x 4096, an H100 makes 4.3e8 products a microsecond in bfloat16, 2.2e8 in TF32 and
// 2.7e7 in float32.
double cublas_time(const csr::Problem& p, bool tf32) {
  const int bytes = element_bytes(p.dtype);
  const bool plain_float = p.dtype == DType::kFloat32 && !tf32;
  const double products_per_microsecond = bytes == 2                  ? 4e8
                                          : plain_float || bytes == 8 ? 2.6e7
                                                                      : 2e8;
  const double reading = dense_elements(p) * bytes / kBytesPerMicrosecond;
  const double n = columns(p);
  const double multiplying = dense_elements(p) * n / products_per_microsecond;
  if (!plain_float) return 3 + std::max(reading, multiplying);
  // SGEMM is far from both limits on a few columns: at 4096 x 4096 and 16 columns it takes 53 us,
  // where reading takes 25.
  const double slack = n > 4 ? 1.7 : 1;
  return 3 + std::min(n, 64.0) / 4 + std::max(slack * reading, multiplying);
}

// On the CPU, in the unit of the CSR layout: a core multiplies dense matrices about four times as
// fast for each product, unless it waits for memory. An estimate.
double pytorch_time(const Product& product) {
  const csr::Problem& p = product.problem;
  if (!product.device.gpu) return dense_elements(p) * (columns(p) + 12) / 5e4;
  return cublas_time(p, product.device.tf32) * 132 / product.device.gpu->multiprocessors;
}

constexpr Path kPaths[] = {
    {"split", can_split, [](const Product& product) { return tile_kernel_time(product, 1); },
     SPMM_IF_CUDA(run_split)},
    // A close call goes to this, which is what the user had before.
    {"dense", [](const Product& product) { return product.problem.reduce == Reduce::kSum; },
     pytorch_time, nullptr, 0.9}};

}  // namespace

const Layout kDense{
    .name = "dense", .id = 6, .version = 1, .parts = kParts, .sizes = sizes, .paths = kPaths};

}  // namespace spmm::prepared
