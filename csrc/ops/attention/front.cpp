// sddmm and csr_attention: check the layout, unpack the pattern, call the plain-array form.
#include "ops/attention/ops.h"
#include "ops/common/arguments.h"

namespace spmm::ops {
namespace {

CsrArrays unpack_for_keys(const char* op, const Tensor& a, const Tensor& key) {
  CsrArrays arrays = unpack_csr(op, "a", a);
  check_matrix(op, {"a", a});
  TORCH_CHECK(key.dim() > 0 && key.sym_size(0) == a.sym_size(1), op, ": expected key to have ",
              a.sym_size(1), " rows to match a of shape ", a.sym_sizes(), ", but got shape ",
              key.sym_sizes());
  return arrays;
}

Tensor sddmm(const Tensor& a, const Tensor& query, const Tensor& key) {
  CsrArrays arrays = unpack_for_keys(kSddmm, a, key);
  arrays.values = Sddmm::call(arrays.crow, arrays.col, query, key);
  at::DimVector shape(a.sizes());
  if (arrays.values.dim() > 1) shape.push_back(arrays.values.size(1));
  return pack_csr(arrays, shape);
}

Tensor csr_attention(const Tensor& a, const Tensor& query, const Tensor& key, const Tensor& value,
                     std::string_view score, const MaybeTensor& weight, const MaybeTensor& bias,
                     std::optional<double> scale, double negative_slope) {
  const CsrArrays arrays = unpack_for_keys(kAttention, a, key);
  return Attention::call(arrays.crow, arrays.col, query, key, value, score, weight, bias, scale,
                         negative_slope);
}

}  // namespace

TORCH_LIBRARY_IMPL(spmm, CompositeImplicitAutograd, m) {
  m.impl("sddmm", TORCH_FN(sddmm));
  m.impl("csr_attention", TORCH_FN(csr_attention));
}

}  // namespace spmm::ops
