// The signatures of the products of a CSR matrix and a dense one.
#include "ops/common/family.h"
#include "ops/csr/general.h"

namespace spmm::ops {

TORCH_LIBRARY_FRAGMENT(spmm, m) {
  Family family(m, "csr");

  m.def("csr_mm(Tensor a, Tensor b, *, str reduce=\"sum\", str? kernel=None) -> Tensor");
  m.def("csr_addmm(Tensor input, Tensor a, Tensor b, *, Scalar beta=1, Scalar alpha=1) -> Tensor");
  // These options are not keyword-only, because Inductor cannot pass on a keyword named `kernel`.
  family.product<CsrMm>(
      "csr_mm_arrays(Tensor crow, Tensor col, Tensor values, Tensor b, str reduce=\"sum\", "
      "str? kernel=None) -> Tensor");
  family.product<CsrAddmm>(
      "csr_addmm_arrays(Tensor input, Tensor crow, Tensor col, Tensor values, Tensor b, *, "
      "Scalar beta=1, Scalar alpha=1) -> Tensor");

  // Both of those with tensors in place of beta and alpha, and the same into `out`.
  family.forward_only<CsrProduct>(
      "_csr_product(Tensor crow, Tensor col, Tensor values, Tensor b, Tensor? input, float beta, "
      "float alpha, Tensor? beta_tensor, Tensor? alpha_tensor, str reduce) -> Tensor");
  family.forward_only<CsrProductInto>(
      "_csr_product_into(Tensor(a!) out, Tensor crow, Tensor col, Tensor values, Tensor b, "
      "Tensor? input, float beta, float alpha, Tensor? beta_tensor, Tensor? alpha_tensor, "
      "str reduce) -> ()");

  // Raises if the arrays break a rule of the format; `caller` starts the message.
  m.def("_csr_validate(Tensor crow, Tensor col, int columns, str caller) -> ()");

  // The kernel's name and the reason. `gpu` is (multiprocessors, shared bytes per block,
  // capability), or nothing for the CPU, and `generation` is that of `_generation`; the tensors may
  // be on any device, the meta device included.
  m.def(
      "_csr_explain(Tensor crow, Tensor col, Tensor values, Tensor b, int[]? gpu, int generation) "
      "-> str[]");

  // The general CUDA product with some of the kernel's settings overridden, for tests and tuning.
  m.def(
      "_csr_tuned(Tensor crow, Tensor col, Tensor values, Tensor b, str kernel, "
      "Dict(str, int) settings, *, str reduce=\"sum\", Tensor? input=None, Scalar beta=1, "
      "Scalar alpha=1) -> Tensor");
}

}  // namespace spmm::ops
