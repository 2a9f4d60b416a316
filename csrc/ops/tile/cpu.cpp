// The dense and tile-sparse operators on the CPU, built from ATen's threaded products.
#include <ATen/ops/cat.h>

#include "kernels/cpu/activations.h"
#include "kernels/cpu/nonzeros.h"
#include "kernels/cpu/watch.h"
#include "ops/tile/call.h"

namespace spmm::ops::on_cpu {
namespace {

Tensor live_tiles(const char* op, const Tensor& a, int64_t tile) {
  Tensor mask = a.new_empty({ceil_div(a.size(0), tile), ceil_div(a.size(1), tile)}, at::kBool);
  const tile::Problem p = scan_problem(op, a);
  cpu::find_live_tiles({p.a, p.inner, p.width, element_bytes(p.dtype)}, tile,
                       mask.mutable_data_ptr<bool>());
  return mask;
}

// Those runs of a matrix along one dimension, side by side. A copy keeps the matrix's order.
Tensor gathered(const Tensor& matrix, int64_t dim, const std::vector<cpu::Span>& runs) {
  if (runs.empty()) return matrix.narrow(dim, 0, 0);
  if (runs.size() == 1) return matrix.slice(dim, runs[0].begin, runs[0].end);
  const bool by_columns = matrix.stride(0) < matrix.stride(1);
  const Tensor lines = by_columns ? matrix.t() : matrix;
  const int64_t along = by_columns ? 1 - dim : dim;
  std::vector<Tensor> parts;
  parts.reserve(runs.size());
  for (const auto [begin, end] : runs) parts.push_back(lines.slice(along, begin, end));
  const Tensor copy = at::cat(parts, along);
  return by_columns ? copy.t() : copy;
}

// One product for each strip, over the rows of `a` that are live in it; or one for all.
void multiply_live(MatrixProduct product, const Tiling& tiling, const Tensor& out) {
  const tile::Problem p = product.problem({});
  const bool has_mask = tiling.mask.defined();
  if (has_mask || cpu::scanning_pays(p)) {
    const Tensor mask =
        has_mask ? tiling.mask.contiguous() : live_tiles(product.op, product.a, tiling.tile);
    if (const auto strips = cpu::plan_strips(p, tiling.tile, mask.const_data_ptr<bool>())) {
      cpu::Watch watch;
      for (const auto& [columns, runs] : *strips) {
        const auto strip = [begin = columns.begin, end = columns.end](const Tensor& each) {
          return each.slice(1, begin, end);
        };
        MatrixProduct part = product;
        part.w = gathered(product.w, 1, runs);
        part.a = gathered(strip(product.a), 0, runs);
        if (product.input.defined()) part.input = strip(product.input);
        part.multiply_with_aten(strip(out));
        watch.look();
      }
      return;
    }
  }
  product.a = without_dead_tiles(product.a, tiling);
  product.multiply_with_aten(out);
}

Tensor tile_mask(const Tensor& a, int64_t tile) {
  return live_tiles(kTileMask, a, checked_tiling(kTileMask, a, tile, std::nullopt).tile);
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
  if (path != "auto") parse_tile_kernel(product.op, path);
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
