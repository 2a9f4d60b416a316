// The layout that view.h describes. The path "split" is our own float32 kernels, and "dense" is
// PyTorch's product.
#include <algorithm>
#include <limits>

#include "kernels/prepared/cpu_costs.h"
#include "kernels/prepared/dense/view.h"

namespace spmm::prepared {

void run_split(const Product& product, const Launch& launch);

namespace {

constexpr Part kParts[] = {{"values", Element::kValue}};

std::optional<Sizes> sizes(const csr::Problem& p, const Numbers& /*numbers*/) {
  return Sizes{p.rows * p.inner};
}

bool can_split(const Product& product) {
  return product.problem.dtype == DType::kFloat32 && !product.device.tf32 &&
         suits_tile_kernels(product);
}

// The input is split in a pass of its own, which moves ten bytes for each element.
double fused_time(const Product& product, const fused::Choice& choice) {
  return 2 +
         10 * real(product.problem.inner) * columns(product.problem) / product.device.gpu->bytes() +
         choice.time;
}

double split_time(const Product& product) {
  // Older cards would take the lockstep kernel, which loses to SGEMM on an H200.
  if (product.device.generation < tile::kHopper) return std::numeric_limits<double>::infinity();
  const std::optional<fused::Choice> choice = fused_choice(product);
  return choice ? fused_time(product, *choice) : tile_kernel_time(product, 1);
}

double cublas_time(const csr::Problem& p, const Gpu& gpu, bool tf32) {
  const bool plain_float = p.dtype == DType::kFloat32 && !(tf32 && gpu.has_tf32());
  const double reading = dense_elements(p) * element_bytes(p.dtype) / gpu.bytes();
  const double n = columns(p);
  const double multiplying = dense_elements(p) * n / gpu.products(p.dtype, tf32);
  // On a narrow matrix, b and the result count most; and a long sum is not always split.
  const bool is_aligned = p.inner % vector_elements(p.dtype) == 0;
  const double moving =
      (is_aligned ? 1.5 : 3) * real(p.rows + p.inner) * n * element_bytes(p.dtype) / gpu.bytes();
  const double least = std::max(moving, std::min(1.4e-4 * real(p.inner), 37.0));
  if (!plain_float) return 3 + std::max({reading, multiplying, least});
  // SGEMM is far from both limits on a few columns: at 4096 x 4096 and 16 columns it takes 53 us,
  // where reading takes 25.
  const double slack = n > 4 ? 1.7 : 1;
  const double starting =
      std::min(n, 64.0) / 4 * std::min(std::max(reading, multiplying) / 0.8, 1.0);
  return 3 + std::max(starting + std::max(slack * reading, multiplying), least);
}

bool suits_pytorch(const Product& product) {
  return product.problem.reduce == Reduce::kSum && !product.problem.has_device_factors();
}

double pytorch_time(const Product& product) {
  const csr::Problem& p = product.problem;
  if (!product.device.gpu) return dense_time_on_cpu(p, product.device);
  return cublas_time(p, *product.device.gpu, product.device.tf32);
}

constexpr Path kPaths[] = {{"split", can_split, split_time, SPMM_IF_CUDA(run_split)},
                           // A close call goes to this, which is what the user had before.
                           {"dense", suits_pytorch, pytorch_time, nullptr, 0.9}};

}  // namespace

fused::Problem fused_problem(const Product& product) {
  const csr::Problem& p = product.problem;
  return {.batch = p.width,
          .inner = static_cast<int>(p.inner),
          .width = static_cast<int>(p.rows),
          .weight = {product.packed.parts[0], 0, 1, p.inner},
          .planes = 3};
}

std::optional<fused::Choice> fused_choice(const Product& product) {
  const auto& [p, packed, device] = product;
  // On a sum of up to 64 products, splitting is not as accurate.
  if (p.b.row_stride != 1 || p.out_row_stride != 1 || p.inner <= 64) return std::nullopt;
  const auto choice = fused::choose(fused_problem(product), *device.gpu, device.generation);
  const bool wins = choice && fused_time(product, *choice) < tile_kernel_time(product, 1);
  return wins ? choice : std::nullopt;
}

const Layout kDense{
    .name = "dense", .id = 6, .version = 1, .parts = kParts, .sizes = sizes, .paths = kPaths};

}  // namespace spmm::prepared
