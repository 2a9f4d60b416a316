// The dense and tile-sparse operators on the CPU, built from ATen's threaded products.
#include "ops/tile/call.h"

namespace spmm::ops::on_cpu {
namespace {

// Gathering a strip's operands costs about as much as multiplying them twice over.
constexpr double kMostLive = 0.25;

// One product for each strip, over the rows of `a` that are live in it.
void multiply_live(MatrixProduct product, Tiling tiling, const Tensor& out) {
  product.a = without_dead_tiles(product.a, tiling);
  const Tensor mask =
      tiling.mask.defined() ? tiling.mask : tile_mask_with_aten(product.a, tiling.tile);
  if (mask.sum().item<double>() >= kMostLive * static_cast<double>(mask.numel())) {
    return product.multiply_with_aten(out);
  }
  const Tensor live = mask.repeat_interleave(tiling.tile, 0).narrow(0, 0, product.a.size(0));
  const Tensor columns_of_w = product.w.t().contiguous();
  for (int64_t first = 0; first < out.size(1); first += tiling.tile) {
    const auto strip = [&](const Tensor& each) {
      return each.slice(1, first, first + tiling.tile);
    };
    const Tensor rows = live.select(1, first / tiling.tile).nonzero().squeeze(1);
    MatrixProduct part = product;
    part.w = columns_of_w.index_select(0, rows).t();
    part.a = strip(product.a).index_select(0, rows);
    if (product.input.defined()) part.input = strip(product.input);
    part.multiply_with_aten(strip(out));
  }
}

Tensor tile_mask(const Tensor& a, int64_t tile) {
  return tile_mask_with_aten(a, checked_tiling(kTileMask, a, tile, std::nullopt).tile);
}

Tensor tile_mm(const Tensor& w, const Tensor& a, std::optional<int64_t> tile,
               const std::optional<Tensor>& mask, KernelName kernel) {
  const MatrixProduct product = checked_tile_mm(w, a);
  if (kernel) parse_tile_kernel(product.op, *kernel);
  Tensor out = w.new_empty(product.shape());
  multiply_live(product, checked_tiling(product.op, a, tile, mask), out);
  return out;
}

Tensor tile_linear(const Tensor& x, const Tensor& weight, const std::optional<Tensor>& bias,
                   std::string_view activation, std::string_view path) {
  const MatrixProduct product = checked_linear(TileLinear::kShownName, x, weight, bias, activation);
  if (path == "dense") return linear_with_aten(x, product);
  parse_tile_kernel(product.op, path);
  const auto [out, transposed] = linear_result(x, weight.size(0));
  multiply_live(product, {}, transposed);
  return out;
}

Tensor gemm(const Tensor& a, const Tensor& b, const std::optional<Tensor>& c,
            const at::Scalar& alpha, const at::Scalar& beta) {
  const MatrixProduct product = checked_gemm(Gemm::kShownName, a, b, c, alpha, beta);
  Tensor out = a.new_empty(product.shape());
  product.multiply_with_aten(out);
  return out;
}

void gemm_into(const Tensor& c, const Tensor& a, const Tensor& b, const at::Scalar& alpha,
               const at::Scalar& beta) {
  checked_gemm_into(c, a, b, alpha, beta).multiply_with_aten(c);
}

}  // namespace

TORCH_LIBRARY_IMPL(spmm, CPU, m) {
  m.impl("tile_mask", TORCH_FN(tile_mask));
  m.impl("tile_mm", TORCH_FN(tile_mm));
  m.impl("_tile_linear", TORCH_FN(tile_linear));
  m.impl("gemm", TORCH_FN(gemm));
  m.impl("_gemm_into", TORCH_FN(gemm_into));
}

}  // namespace spmm::ops::on_cpu
