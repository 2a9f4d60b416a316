// The operators' signatures. Those that start with an underscore are private.
#include <torch/library.h>

TORCH_LIBRARY(spmm, m) {
  m.set_python_module("torch_spmm._fake");
  // Any strides are right, so a compiler need not reproduce those of eager mode.
  const std::vector<at::Tag> compilable{at::Tag::pt2_compliant_tag, at::Tag::flexible_layout};

  m.def("csr_mm(Tensor a, Tensor b, *, str reduce=\"sum\", str? kernel=None) -> Tensor");
  m.def("csr_addmm(Tensor input, Tensor a, Tensor b, *, Scalar beta=1, Scalar alpha=1) -> Tensor");
  // These options are not keyword-only, because Inductor cannot pass on a keyword named `kernel`.
  m.def(
      "csr_mm_arrays(Tensor crow, Tensor col, Tensor values, Tensor b, str reduce=\"sum\", "
      "str? kernel=None) -> Tensor",
      compilable);
  m.def(
      "csr_addmm_arrays(Tensor input, Tensor crow, Tensor col, Tensor values, Tensor b, *, "
      "Scalar beta=1, Scalar alpha=1) -> Tensor",
      compilable);

  // Raises if the arrays break a rule of the format; `caller` starts the message.
  m.def("_csr_validate(Tensor crow, Tensor col, int columns, str caller) -> ()");

  // The kernel's name and the reason. `gpu` is (multiprocessors, shared bytes per block), or
  // nothing for the CPU; the tensors may be on any device, the meta device included.
  m.def("_csr_explain(Tensor crow, Tensor col, Tensor values, Tensor b, int[]? gpu) -> str[]");

  // The general CUDA product with some of the kernel's settings overridden, for tests and tuning.
  m.def(
      "_csr_tuned(Tensor crow, Tensor col, Tensor values, Tensor b, str kernel, "
      "Dict(str, int) settings, *, str reduce=\"sum\", Tensor? input=None, Scalar beta=1, "
      "Scalar alpha=1) -> Tensor");

  // What `backward` calls. Tracing it succeeds and running it raises.
  m.def("_no_backward(Tensor grad, SymInt[] size, str op) -> Tensor", compilable);

  m.def("_has_cuda() -> bool", [] {
#ifdef SPMM_WITH_CUDA
    return true;
#else
    return false;
#endif
  });
}
