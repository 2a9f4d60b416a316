// csr_mm and csr_addmm: check the layout, unpack the sparse tensor, call the plain-array form.
#include <ATen/SparseCsrTensorImpl.h>
#include <ATen/SparseCsrTensorUtils.h>
#include <ATen/ops/_sparse_csr_tensor_unsafe.h>
#include <ATen/ops/sparse_compressed_tensor.h>
#include <torch/library.h>

#include "ops/csr/general.h"

namespace spmm::ops {

CsrArrays compressed_arrays(const Tensor& a) {
  // The accessors make three views through the dispatcher, a fifth of a small call's time. Only
  // autograd and tensor subclasses need that.
  const bool plain = !a.key_set().has(c10::DispatchKey::Python) &&
                     !(a.requires_grad() && at::GradMode::is_enabled()) &&
                     !c10::impl::dispatch_mode_enabled();
  if (plain) {
    const auto* impl = at::sparse_csr::get_sparse_csr_impl(a);
    return {impl->compressed_indices(), impl->plain_indices(), impl->values()};
  }
  if (a.layout() == at::kSparseCsr || a.layout() == at::kSparseBsr) {
    return {a.crow_indices(), a.col_indices(), a.values()};
  }
  return {a.ccol_indices(), a.row_indices(), a.values()};
}

CsrArrays unpack_csr(const char* op, const char* name, const Tensor& a) {
  TORCH_CHECK(a.layout() == at::kSparseCsr, op, ": expected ", name,
              " to have layout torch.sparse_csr, but got ", a.layout(),
              "; torch_spmm.mm takes the other layouts");

  CsrArrays arrays = compressed_arrays(a);
  TORCH_CHECK(arrays.values.dim() == arrays.col.dim(), op, ": expected ", name,
              " to hold scalars, but got a hybrid tensor of shape ", a.sym_sizes());
  TORCH_CHECK(arrays.crow.dim() == a.dim() - 1 && arrays.crow.sym_size(-1) == a.sym_size(-2) + 1,
              op, ": expected ", name, " of shape ", a.sym_sizes(), " to have ", a.sym_size(-2) + 1,
              " row pointers for each matrix, but got ", arrays.crow.sym_sizes());
  for (const Tensor* array : {&arrays.crow, &arrays.col, &arrays.values}) {
    TORCH_CHECK(array->dim() == a.dim() - 1 &&
                    array->sym_sizes().slice(0, a.dim() - 2) == a.sym_sizes().slice(0, a.dim() - 2),
                op, ": expected ", name, " of shape ", a.sym_sizes(),
                " to have arrays for each matrix of its batch, but got one of shape ",
                array->sym_sizes());
  }
  return arrays;
}

Tensor pack_csr(const CsrArrays& arrays, at::IntArrayRef shape) {
  const auto& [crow, col, values] = arrays;
  const at::TensorOptions options = values.options().layout(at::kSparseCsr);
  // The first of these is slower, and keeps the link.
  return values.requires_grad() ? at::sparse_compressed_tensor(crow, col, values, shape, options)
                                : at::_sparse_csr_tensor_unsafe(crow, col, values, shape, options);
}

namespace {

CsrArrays unpack(const char* op, const Tensor& a, const Tensor& b) {
  CsrArrays arrays = unpack_csr(op, "a", a);
  check_dense(op, {"b", b});
  TORCH_CHECK(b.dim() > 0 && b.sym_size(b.dim() == 1 ? 0 : -2) == a.sym_size(-1), op,
              ": expected b to have ", a.sym_size(-1), " rows to match a of shape ", a.sym_sizes(),
              ", but got shape ", b.sym_sizes());
  return arrays;
}

Tensor csr_mm(const Tensor& a, const Tensor& b, std::string_view reduce, KernelName kernel) {
  const CsrArrays arrays = unpack(kMm, a, b);
  return CsrMm::call(arrays.crow, arrays.col, arrays.values, b, reduce, kernel);
}

Tensor csr_addmm(const Tensor& input, const Tensor& a, const Tensor& b, const at::Scalar& beta,
                 const at::Scalar& alpha) {
  const CsrArrays arrays = unpack(kAddmm, a, b);
  check_dense(kAddmm, {"input", input});
  return CsrAddmm::call(input, arrays.crow, arrays.col, arrays.values, b, beta, alpha);
}

void register_fronts(torch::Library& m) {
  m.impl("csr_mm", TORCH_FN(csr_mm));
  m.impl("csr_addmm", TORCH_FN(csr_addmm));
}

}  // namespace

TORCH_LIBRARY_IMPL(spmm, CompositeImplicitAutograd, m) { register_fronts(m); }

TORCH_LIBRARY_IMPL(spmm, AutocastCPU, m) {
  m.impl("_csr_product", autocast_general<CsrProduct, c10::DeviceType::CPU>);
}

TORCH_LIBRARY_IMPL(spmm, AutocastCUDA, m) {
  m.impl("_csr_product", autocast_general<CsrProduct, c10::DeviceType::CUDA>);
}

// Without this, vmap would loop over the batch instead of reaching the plain form's rule.
TORCH_LIBRARY_IMPL(spmm, FuncTorchBatched, m) { register_fronts(m); }

}  // namespace spmm::ops
