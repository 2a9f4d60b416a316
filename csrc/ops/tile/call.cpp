#include "ops/tile/call.h"

#include <ATen/ExpandUtils.h>
#include <ATen/MemoryOverlap.h>
#include <ATen/ops/addmm.h>
#include <ATen/ops/constant_pad_nd.h>
#include <ATen/ops/mm.h>

namespace spmm::ops {
namespace {

constexpr std::array<int64_t, 3> kTiles{32, 16, 64};

MatrixProduct checked_product(const char* op, Named left, Named right) {
  parse_dtype(op, left.name, left.tensor);
  check_alike(op, right, left);
  check_matrix(op, left);
  check_matrix(op, right);
  TORCH_CHECK(right.tensor.size(0) == left.tensor.size(1), op, ": expected ", right.name,
              " to have ", left.tensor.size(1), " rows, as ", left.name, " has shape ",
              left.tensor.sizes(), ", but got shape ", right.tensor.sizes());
  return {op, left.tensor, right.tensor};
}

// A single row or column counts as adjacent along whichever way keeps its lines whole.
Dense describe(const Tensor& matrix) {
  const int64_t col_stride = stride_of(matrix, 1, stride_of(matrix, 0, 0) == 1 ? 0 : 1);
  return {matrix.const_data_ptr(), 0, stride_of(matrix, 0, col_stride == 1 ? 0 : 1), col_stride};
}

std::array<int64_t, 2> mask_shape(const Tensor& a, int64_t tile) {
  return {ceil_div(a.size(0), tile), ceil_div(a.size(1), tile)};
}

}  // namespace

tile::Problem scan_problem(const char* op, const Tensor& a) {
  tile::Problem p;
  p.dtype = parse_dtype(op, "a", a);
  p.inner = checked_size(op, a.size(0));
  p.width = checked_size(op, a.size(1));
  p.a = describe(a);
  return p;
}

tile::Problem MatrixProduct::problem(const Tensor& out) const {
  tile::Problem p = scan_problem(op, a);
  p.tf32 = allows_tf32();
  p.rows = checked_size(op, w.size(0));
  p.w = describe(w);
  if (input.defined()) {
    p.input = {input.const_data_ptr(), 0, input.stride(0), input.stride(1)};
    p.beta = static_cast<float>(beta);
  }
  p.alpha = static_cast<float>(alpha);
  p.activation = activation;
  if (!out.defined()) return p;
  const Dense result = describe(out);
  p.out = out.mutable_data_ptr();
  p.out_row_stride = result.row_stride;
  p.out_col_stride = result.col_stride;
  return p;
}

void MatrixProduct::multiply_with_aten(Tensor out) const {
  const bool adds_bias = input.defined() && !input.is_same(out) && out.size(1) > 0 &&
                         (input.stride(1) == 0 || out.size(1) == 1);
  if (adds_bias && out.stride(0) == 1) {
    Tensor rows = out.t();  // as a linear layer, whose bias cuBLASLt fuses
    if (alpha == 1 && beta == 1 && adds_bias_apart(rows.size(0), w)) {
      at::mm_out(rows, a.t(), w.t()).add_(input.select(1, 0));
    } else {
      at::addmm_out(rows, input.select(1, 0), a.t(), w.t(), beta, alpha);
    }
  } else if (input.defined() || alpha != 1) {
    at::addmm_out(out, input.defined() ? input : out, w, a, input.defined() ? beta : 0, alpha);
  } else {
    at::mm_out(out, w, a);
  }
  activate(activation, out);
}

MatrixProduct checked_gemm(const char* op, const Tensor& a, const Tensor& b,
                           const std::optional<Tensor>& c, const at::Scalar& alpha,
                           const at::Scalar& beta) {
  MatrixProduct product = checked_product(op, {"a", a}, {"b", b});
  product.alpha = parse_real(op, "alpha", alpha);
  product.beta = parse_real(op, "beta", beta);
  TORCH_CHECK(c || product.beta == 0, op, ": expected a c where beta is not 0, but got None");
  if (product.alpha == 0) {  // BLAS then reads neither operand
    product.w = a.narrow(1, 0, 0);
    product.a = b.narrow(0, 0, 0);
  }
  if (!c) return product;
  const std::array<int64_t, 2> shape = product.shape();
  check_alike(op, {"c", *c}, {"a", a});
  TORCH_CHECK(at::is_expandable_to(c->sizes(), shape), op,
              ": expected c to broadcast to the result's shape ", at::IntArrayRef(shape),
              ", but got ", c->sizes());
  if (product.beta != 0) product.input = c->sizes() == shape ? *c : c->expand(shape);
  return product;
}

MatrixProduct checked_gemm_into(const Tensor& c, const Tensor& a, const Tensor& b,
                                const at::Scalar& alpha, const at::Scalar& beta) {
  const char* op = GemmInto::kShownName;
  MatrixProduct product = checked_gemm(op, a, b, c, alpha, beta);
  const std::array<int64_t, 2> shape = product.shape();
  TORCH_CHECK(c.sizes() == shape, op, ": expected c to have the result's shape ",
              at::IntArrayRef(shape), ", but got ", c.sizes());
  TORCH_CHECK(at::has_internal_overlap(c) != at::MemOverlap::Yes, op,
              ": expected each element of c to have its own memory, but got strides ", c.strides());
  for (Tensor* operand : {&product.w, &product.a}) {
    if (may_overlap(*operand, c)) *operand = operand->clone();
  }
  c.unsafeGetTensorImpl()->bump_version();
  return product;
}

MatrixProduct checked_tile_mm(const Tensor& w, const Tensor& a) {
  return checked_product(TileMm::kShownName, {"w", w}, {"a", a});
}

MatrixProduct checked_linear(const char* op, const Tensor& x, const Tensor& weight,
                             const std::optional<Tensor>& bias, std::string_view activation) {
  check_matrix(op, {"the weight", weight});
  TORCH_CHECK(x.dim() > 0 && x.size(-1) == weight.size(1), op, ": expected the input to have ",
              weight.size(1), " features, but got shape ", x.sizes());
  MatrixProduct product =
      checked_product(op, {"the weight", weight}, {"the input", leading_as_rows(x).t()});
  product.activation = parse_activation(op, activation);
  if (!bias) return product;
  check_bias(op, *bias, weight, weight.size(0));
  product.input = bias->unsqueeze(1).expand(product.shape());
  product.beta = 1;
  return product;
}

Tensor linear_with_aten(const Tensor& x, const MatrixProduct& product) {
  const auto [out, transposed] = linear_result(x, product.w.size(0));
  if (out.numel() > 0) product.multiply_with_aten(transposed);
  return out;
}

std::pair<Tensor, Tensor> linear_result(const Tensor& x, int64_t features) {
  const Tensor out = empty_with_width(x, features, x);
  return {out, leading_as_rows(out).t()};
}

Tiling checked_tiling(const char* op, const Tensor& a, std::optional<int64_t> tile,
                      const std::optional<Tensor>& mask) {
  check_matrix(op, {"a", a});
  parse_dtype(op, "a", a);
  TORCH_CHECK(!tile || std::count(kTiles.begin(), kTiles.end(), *tile) > 0, op,
              ": expected tile to be 16, 32 or 64, but got ", tile.value_or(0));
  if (!mask) return {tile.value_or(tile::kBlock)};

  check_device(op, {"mask", *mask}, {"a", a});
  TORCH_CHECK(mask->scalar_type() == at::kBool, op, ": expected mask to be bool, but got ",
              mask->scalar_type());
  std::string expected;
  for (const int64_t each : kTiles) {
    if (tile.value_or(each) != each) continue;
    const std::array<int64_t, 2> shape = mask_shape(a, each);
    if (mask->sizes() == shape) return {each, *mask};
    expected +=
        c10::str(expected.empty() ? "" : " or ", at::IntArrayRef(shape), " for tile ", each);
  }
  TORCH_CHECK(false, op, ": expected mask to have shape ", expected, ", as a has shape ", a.sizes(),
              ", but got ", mask->sizes());
}

tile::Kernel parse_tile_kernel(const char* op, std::string_view name) {
  return parse_name<tile::Kernel>(op, "kernel", name, tile::kKernelNames);
}

Tensor tile_mask_with_aten(const Tensor& a, int64_t tile) {
  const auto [down, across] = mask_shape(a, tile);
  const Tensor padded =
      at::constant_pad_nd(a.ne(0), {0, across * tile - a.size(1), 0, down * tile - a.size(0)});
  return padded.reshape({down, tile, across, tile}).any(1).any(2).contiguous();
}

Tensor without_dead_tiles(const Tensor& a, const Tiling& tiling) {
  if (!tiling.mask.defined()) return a;
  const Tensor dead =
      tiling.mask.logical_not().repeat_interleave(tiling.tile, 0).repeat_interleave(tiling.tile, 1);
  return a.masked_fill(dead.narrow(0, 0, a.size(0)).narrow(1, 0, a.size(1)), 0);
}

}  // namespace spmm::ops
