// A sparse tensor on either side of a dense one: puts the sparse one first, by rows, and calls a
// product of plain arrays.
#include <ATen/ops/atleast_2d.h>

#include "ops/layouts/call.h"
#include "ops/layouts/operand.h"

namespace spmm::ops {
namespace {

Tensor multiply_layouts(const Tensor& out, const Tensor& a, const Tensor& b,
                        const MaybeTensor& input, double beta, double alpha,
                        const MaybeTensor& beta_tensor, const MaybeTensor& alpha_tensor,
                        std::string_view reduce) {
  const char* op = input ? "torch_spmm.addmm" : "torch_spmm.mm";
  TORCH_CHECK(a.dim() > 0 && b.dim() > 0 && a.size(-1) == inner_size(b), op,
              ": expected b to have as many rows as a has columns, but got shapes ", a.sizes(),
              " and ", b.sizes());
  const bool is_on_right = a.layout() == at::kStrided;
  const Tensor& sparse = is_on_right ? b : a;
  const auto [crow, col, values] = by_rows(op, sparse, is_on_right);

  // With the sparse operand on the right, the product of the transposes is transposed back.
  const bool flips = is_on_right && a.dim() > 1;
  const Tensor dense = flips ? a.mT() : is_on_right ? a : b;
  const MaybeTensor added = flips && input ? at::atleast_2d(*input).mT() : input;
  if (out.defined() && !flips && !has_blocks(sparse)) {
    CsrProductInto::call(out, crow, col, values, dense, added, beta, alpha, beta_tensor,
                         alpha_tensor, reduce);
    return out;
  }
  std::optional<c10::impl::ExcludeDispatchKeyGuard> keeps_dtype;
  if (out.defined()) keeps_dtype.emplace(c10::autocast_dispatch_keyset);
  Tensor result = (has_blocks(sparse) ? BsrProduct::call : multiply_arrays)(
      crow, col, values, dense, added, beta, alpha, beta_tensor, alpha_tensor, reduce);
  if (flips) result = result.mT();
  if (!out.defined()) return result.contiguous();
  copy_into(op, out, result);
  return out;
}

int64_t bsr_strip_rows(int64_t rows, int64_t nnz, int64_t height, int64_t width, const Tensor& b,
                       int64_t generation) {
  const char* op = "torch_spmm.explain";
  TORCH_CHECK(height > 0 && width > 0, op, ": expected blocks that are not empty");
  const CsrCall call({op, b, b, b, b, "sum", nullptr, 0, 1, MatrixSizes{rows, nnz}});
  return layouts::strip_rows(call.problem(), height, width, static_cast<int>(generation));
}

using LayoutProduct = BothForms<multiply_layouts>;

}  // namespace

TORCH_LIBRARY_IMPL(spmm, CompositeImplicitAutograd, m) {
  m.impl("_layout_product", TORCH_FN(LayoutProduct::plain));
  m.impl("_layout_product_into", TORCH_FN(LayoutProduct::into));
  m.impl("_transposed_pattern", TORCH_FN(transposed_pattern));
  m.impl("_bsr_strip_rows", TORCH_FN(bsr_strip_rows));
}

// These reach the rules of the CSR products, where vmap would loop over the batch.
TORCH_LIBRARY_IMPL(spmm, FuncTorchBatched, m) {
  m.impl("_layout_product", TORCH_FN(LayoutProduct::plain));
  m.impl("_bsr_product", TORCH_FN(multiply_blocks_as_csr));
}

TORCH_LIBRARY_IMPL(spmm, AutocastCPU, m) {
  m.impl("_bsr_product", autocast_general<BsrProduct, c10::DeviceType::CPU>);
}

TORCH_LIBRARY_IMPL(spmm, AutocastCUDA, m) {
  m.impl("_bsr_product", autocast_general<BsrProduct, c10::DeviceType::CUDA>);
}

}  // namespace spmm::ops
