// The signatures of the products of two sparse matrices.
#include "ops/common/family.h"
#include "ops/spgemm/ops.h"

namespace spmm::ops {

TORCH_LIBRARY_FRAGMENT(spmm, m) {
  Family family(m, "spgemm");

  m.def("spgemm(Tensor a, Tensor b, *, Tensor? mask=None, bool drop_zeros=False) -> Tensor");
  m.def("spgemm_values(Tensor a, Tensor b, Tensor pattern) -> Tensor");
  family.product<Spgemm>(
      "spgemm_arrays(Tensor a_crow, Tensor a_col, Tensor a_values, Tensor b_crow, Tensor b_col, "
      "Tensor b_values, SymInt[2] b_shape, Tensor? mask_crow=None, Tensor? mask_col=None, *, "
      "bool b_is_csc=False, bool drop_zeros=False, bool widen=False) -> Tensor[]",
      {at::Tag::pt2_compliant_tag, at::Tag::flexible_layout, at::Tag::dynamic_output_shape,
       at::Tag::cudagraph_unsafe});
  family.product<SpgemmValues>(
      "spgemm_values_arrays(Tensor a_crow, Tensor a_col, Tensor a_values, Tensor b_crow, "
      "Tensor b_col, Tensor b_values, SymInt[2] b_shape, Tensor crow, Tensor col, *, "
      "bool b_is_csc=False) -> Tensor");

  // Either of those on a GPU, with members of spgemm::Limits overridden, for tests and tuning.
  m.def(
      "_spgemm_tuned(Tensor[] a, Tensor[] b, int columns, Tensor[] pattern, Dict(str, int) limits) "
      "-> Tensor[]");

  // How many rows take each method. `rows` has the four numbers of spgemm::Row for each.
  m.def(
      "_spgemm_methods(Tensor rows, int value_bytes, bool counting, int[] gpu, "
      "Dict(str, int) limits) -> Dict(str, int)");
}

}  // namespace spmm::ops
