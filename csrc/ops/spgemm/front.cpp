// spgemm and spgemm_values: check the layouts, unpack the tensors, call the plain-array form.
#include "ops/common/arguments.h"
#include "ops/csr/ops.h"
#include "ops/spgemm/ops.h"

namespace spmm::ops {
namespace {

struct Unpacked {
  CsrArrays a;
  CsrArrays b;
  bool b_is_csc;
};

Unpacked unpack(const char* op, const Tensor& a, const Tensor& b) {
  const bool b_is_csc = b.layout() == at::kSparseCsc;
  TORCH_CHECK(b_is_csc || b.layout() == at::kSparseCsr, op,
              ": expected b to have layout torch.sparse_csr or torch.sparse_csc, but got ",
              b.layout(), "; torch_spmm.mm takes the other layouts");
  Unpacked arrays{
      unpack_csr(op, "a", a),
      b_is_csc ? CsrArrays{b.ccol_indices(), b.row_indices(), b.values()} : unpack_csr(op, "b", b),
      b_is_csc};
  check_matrix(op, {"a", a});
  check_matrix(op, {"b", b});
  TORCH_CHECK(b.sym_size(0) == a.sym_size(1), op, ": expected b to have ", a.sym_size(1),
              " rows to match a of shape ", a.sym_sizes(), ", but got shape ", b.sym_sizes());
  return arrays;
}

CsrArrays unpack_pattern(const char* op, const char* name, const Tensor& pattern, const Tensor& a,
                         const Tensor& b) {
  CsrArrays arrays = unpack_csr(op, name, pattern);
  const std::array<c10::SymInt, 2> shape{a.sym_size(0), b.sym_size(1)};
  TORCH_CHECK(pattern.sym_sizes() == c10::SymIntArrayRef(shape), op, ": expected ", name,
              " to have the product's shape, ", c10::SymIntArrayRef(shape), ", but got ",
              pattern.sym_sizes());
  return arrays;
}

Tensor spgemm(const Tensor& a, const Tensor& b, const std::optional<Tensor>& mask,
              bool drop_zeros) {
  const auto [left, right, b_is_csc] = unpack(kSpgemm, a, b);
  std::optional<Tensor> mask_crow;
  std::optional<Tensor> mask_col;
  if (mask) {
    CsrArrays arrays = unpack_pattern(kSpgemm, "mask", *mask, a, b);
    mask_crow = std::move(arrays.crow);
    mask_col = std::move(arrays.col);
  }
  const std::vector<Tensor> c =
      Spgemm::call(left.crow, left.col, left.values, right.crow, right.col, right.values,
                   b.sym_sizes(), mask_crow, mask_col, b_is_csc, drop_zeros, /*widen=*/true);
  return pack_csr({c[0], c[1], c[2]}, {a.size(0), b.size(1)});
}

Tensor spgemm_values(const Tensor& a, const Tensor& b, const Tensor& pattern) {
  const auto [left, right, b_is_csc] = unpack(kSpgemmValues, a, b);
  const CsrArrays wanted = unpack_pattern(kSpgemmValues, "pattern", pattern, a, b);
  return SpgemmValues::call(left.crow, left.col, left.values, right.crow, right.col, right.values,
                            b.sym_sizes(), wanted.crow, wanted.col, b_is_csc);
}

}  // namespace

TORCH_LIBRARY_IMPL(spmm, CompositeImplicitAutograd, m) {
  m.impl("spgemm", TORCH_FN(spgemm));
  m.impl("spgemm_values", TORCH_FN(spgemm_values));
}

}  // namespace spmm::ops
