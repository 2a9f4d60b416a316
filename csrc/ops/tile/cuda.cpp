// The CUDA side of the dense and tile-sparse operators.
#include <c10/cuda/CUDAGuard.h>

#include "kernels/tile/live.h"
#include "ops/common/on_cuda.h"
#include "ops/tile/call.h"

namespace spmm::ops::on_cuda {
namespace {

tile::Mask describe(const Tensor& mask, int64_t tile) {
  return {const_cast<bool*>(mask.const_data_ptr<bool>()), mask.stride(0), mask.stride(1),
          static_cast<int>(tile)};
}

// With no tiling, every tile is multiplied.
void multiply(MatrixProduct product, const std::optional<Tiling>& tiling, const Tensor& out,
              KernelName kernel, tile::Overrides overrides = {}) {
  if (kernel) overrides.kernel = parse_tile_kernel(product.op, *kernel);
  if (out.numel() == 0) return;
  const c10::cuda::CUDAGuard guard(out.device());
  const Gpu gpu = current_gpu();
  const int generation = tile::loaded_generation();
  tile::Problem p = product.problem(out);
  p.scans = tiling && !tiling->mask.defined();
  if ((!kernel || p.dtype == DType::kFloat64) && tile::why_cublas(p, !tiling, gpu, generation)) {
    if (tiling) product.a = without_dead_tiles(product.a, *tiling);
    return product.multiply_with_aten(out);
  }
  at::DataPtr words;
  if (tiling && !p.scans && p.inner > 0) {
    words = allocate_on_cuda(p.live_bytes());
    tile::mask_to_live(p, describe(tiling->mask, tiling->tile), static_cast<uint32_t*>(words.get()),
                       current_stream());
    p.live = static_cast<const uint32_t*>(words.get());
  }
  run_tile_kernel(product.op, kernel, p, gpu, overrides);
}

Tensor multiply(const MatrixProduct& product, const std::optional<Tiling>& tiling,
                KernelName kernel, const tile::Overrides& overrides = {}) {
  Tensor out = empty_like_on_cuda(product.shape(), product.w);
  multiply(product, tiling, out, kernel, overrides);
  return out;
}

Tensor tile_mask(const Tensor& a, int64_t tile) {
  checked_tiling(kTileMask, a, tile, std::nullopt);
  if (a.scalar_type() == at::kDouble || a.numel() == 0) return tile_mask_with_aten(a, tile);
  const c10::cuda::CUDAGuard guard(a.device());
  const tile::Problem p = scan_problem(kTileMask, a);
  Tensor mask = a.new_empty({ceil_div(p.inner, tile), ceil_div(p.width, tile)}, at::kBool);
  const at::DataPtr words = allocate_on_cuda(p.live_bytes());
  auto* live = static_cast<uint32_t*>(words.get());
  tile::scan(p, live, current_stream());
  tile::live_to_mask(p, live, describe(mask, tile), current_stream());
  return mask;
}

Tensor tile_mm(const Tensor& w, const Tensor& a, std::optional<int64_t> tile,
               const std::optional<Tensor>& mask, KernelName kernel) {
  const MatrixProduct product = checked_tile_mm(w, a);
  return multiply(product, checked_tiling(product.op, a, tile, mask), kernel);
}

Tensor tile_linear(const Tensor& x, const Tensor& weight, const std::optional<Tensor>& bias,
                   std::string_view activation, std::string_view path) {
  const MatrixProduct product = checked_linear(TileLinear::kShownName, x, weight, bias, activation);
  if (path == "dense") return linear_with_aten(x, product);
  const auto [out, transposed] = linear_result(x, weight.size(0));
  const c10::cuda::CUDAGuard guard(x.device());
  // An exported program names the path of the card that it was made for.
  const bool can_run = tile::loaded_generation() >= tile::kAmpere;
  multiply(product, Tiling{}, transposed, path == "auto" ? KernelName() : can_run ? path : "basic");
  return out;
}

Tensor gemm(const Tensor& a, const Tensor& b, const std::optional<Tensor>& c,
            const at::Scalar& alpha, const at::Scalar& beta) {
  return multiply(checked_gemm(Gemm::kShownName, a, b, c, alpha, beta), std::nullopt, std::nullopt);
}

void gemm_into(const Tensor& c, const Tensor& a, const Tensor& b, const at::Scalar& alpha,
               const at::Scalar& beta) {
  multiply(checked_gemm_into(c, a, b, alpha, beta), std::nullopt, c, std::nullopt);
}

Tensor tuned(const Tensor& w, const Tensor& a, const std::optional<Tensor>& c, double alpha,
             double beta, bool skips, std::string_view kernel, std::optional<bool> small_regions,
             std::optional<bool> pairs, std::optional<int64_t> window) {
  return multiply(checked_gemm(Gemm::kShownName, w, a, c, alpha, beta),
                  skips ? std::optional(Tiling{}) : std::nullopt, kernel,
                  {.small_regions = small_regions, .pairs = pairs, .window = window});
}

int64_t generation(const Tensor& like) {
  const c10::cuda::CUDAGuard guard(like.device());
  return tile::loaded_generation();
}

}  // namespace

TORCH_LIBRARY_IMPL(spmm, CUDA, m) {
  m.impl("tile_mask", TORCH_FN(tile_mask));
  m.impl("tile_mm", TORCH_FN(tile_mm));
  m.impl("_tile_linear", TORCH_FN(tile_linear));
  m.impl("gemm", TORCH_FN(gemm));
  m.impl("_gemm_into", TORCH_FN(gemm_into));
  m.impl("_generation", TORCH_FN(generation));
  m.impl("_tile_tuned", TORCH_FN(tuned));
}

}  // namespace spmm::ops::on_cuda
