// The signatures of scores and attention on a sparse pattern.
#include "ops/attention/ops.h"
#include "ops/common/family.h"

namespace spmm::ops {

TORCH_LIBRARY_FRAGMENT(spmm, m) {
  Family family(m, "attention");

  m.def("sddmm(Tensor a, Tensor query, Tensor key) -> Tensor");
  family.product<Sddmm>(
      "sddmm_arrays(Tensor crow, Tensor col, Tensor query, Tensor key) -> Tensor");

  m.def(
      "csr_attention(Tensor a, Tensor query, Tensor key, Tensor value, str score=\"dot\", "
      "Tensor? weight=None, Tensor? bias=None, float? scale=None, float negative_slope=0.2) "
      "-> Tensor");
  family.product<Attention>(
      "csr_attention_arrays(Tensor crow, Tensor col, Tensor query, Tensor key, Tensor value, "
      "str score=\"dot\", Tensor? weight=None, Tensor? bias=None, float? scale=None, "
      "float negative_slope=0.2) -> Tensor");
}

}  // namespace spmm::ops
