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

  // activation(beta * input + alpha * (a @ b)) for a prepared matrix; with `linear`, the same for
  // b @ a.T. Exported programs hold calls of this, so its signature is fixed. prepared_call.h
  // describes `packed` and `plan`. `path` forces one by name.
  m.def(
      "_prepared_mm(Tensor crow, Tensor col, Tensor values, Tensor[] packed, int[] plan, Tensor b, "
      "Tensor? input, float beta, float alpha, str reduce, str activation, bool linear, str? path) "
      "-> Tensor",
      compilable);

  // The path or kernel that it would take, and the reason; `gpu` is as above.
  m.def(
      "_prepared_explain(Tensor crow, Tensor col, Tensor values, Tensor[] packed, int[] plan, "
      "Tensor b, str reduce, bool linear, int[]? gpu) -> str[]");

  // The panel kernel's steps, entries and rows per phase; a slice over capacity has steps of -1.
  m.def(
      "_pack_panel(Tensor crow, Tensor col, Tensor values, int columns, int capacity) -> (Tensor, "
      "Tensor, int)");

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
