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

  // The path or kernel that it would take, and the reason; `gpu` is as above, and
  // `generation` is that of `_generation`.
  m.def(
      "_prepared_explain(Tensor crow, Tensor col, Tensor values, Tensor[] packed, int[] plan, "
      "Tensor b, Tensor? bias, str reduce, bool linear, int[]? gpu, int generation) -> str[]");

  // The panel kernel's table, steps, rows per phase and window; see panel_layout.cuh.
  m.def(
      "_pack_panel(Tensor crow, Tensor col, Tensor values, int columns, int capacity) -> (Tensor, "
      "Tensor, int, int)");

  m.def("spgemm(Tensor a, Tensor b, *, Tensor? mask=None, bool drop_zeros=False) -> Tensor");
  m.def("spgemm_values(Tensor a, Tensor b, Tensor pattern) -> Tensor");
  m.def(
      "spgemm_arrays(Tensor a_crow, Tensor a_col, Tensor a_values, Tensor b_crow, Tensor b_col, "
      "Tensor b_values, SymInt[2] b_shape, Tensor? mask_crow=None, Tensor? mask_col=None, *, "
      "bool b_is_csc=False, bool drop_zeros=False, bool widen=False) -> Tensor[]",
      {at::Tag::pt2_compliant_tag, at::Tag::flexible_layout, at::Tag::dynamic_output_shape,
       at::Tag::cudagraph_unsafe});
  m.def(
      "spgemm_values_arrays(Tensor a_crow, Tensor a_col, Tensor a_values, Tensor b_crow, "
      "Tensor b_col, Tensor b_values, SymInt[2] b_shape, Tensor crow, Tensor col, *, "
      "bool b_is_csc=False) -> Tensor",
      compilable);

  // Either of those on a GPU, with members of spgemm::Limits overridden, for tests and tuning.
  m.def(
      "_spgemm_tuned(Tensor[] a, Tensor[] b, int columns, Tensor[] pattern, Dict(str, int) limits) "
      "-> Tensor[]");

  // How many rows take each method. `rows` has the four numbers of spgemm::Row for each.
  m.def(
      "_spgemm_methods(Tensor rows, int value_bytes, bool counting, int[] gpu, "
      "Dict(str, int) limits) -> Dict(str, int)");

  m.def("gemm(Tensor a, Tensor b, Tensor? c=None, *, Scalar alpha=1, Scalar beta=0) -> Tensor",
        compilable);
  m.def("gemm_(Tensor(a!) c, Tensor a, Tensor b, *, Scalar alpha=1, Scalar beta=0) -> Tensor(a!)",
        {at::Tag::pt2_compliant_tag});
  m.def("_gemm_into(Tensor(a!) c, Tensor a, Tensor b, Scalar alpha, Scalar beta) -> ()",
        compilable);
  m.def("tile_mask(Tensor a, int tile=32) -> Tensor", compilable);
  m.def(
      "tile_mm(Tensor w, Tensor a, int? tile=None, Tensor? mask=None, str? kernel=None) -> Tensor",
      compilable);

  // activation(x @ weight.T + bias), skipping the zero tiles of x. Exported programs hold calls of
  // this, so its signature is fixed. `path` is "dense" or a kernel of tile_mm.
  m.def("_tile_linear(Tensor x, Tensor weight, Tensor? bias, str activation, str path) -> Tensor",
        compilable);

  // The kernel of gemm or tile_mm and the reason, for code of a generation of tile/choice.h.
  m.def("_tile_explain(Tensor w, Tensor a, bool is_gemm, int[]? gpu, int generation) -> str[]");

  // gemm on one of our kernels, which `skips` zero tiles or not, for tests and tuning.
  m.def(
      "_tile_tuned(Tensor w, Tensor a, Tensor? c=None, *, float alpha=1, float beta=0, "
      "bool skips=True, str kernel=\"pipelined\", bool? small_tiles=None, bool? pairs=None, "
      "int? window=None) -> Tensor");

  m.def("spike_mm(Tensor spikes, Tensor weight, str? kernel=None) -> Tensor",
        {at::Tag::pt2_compliant_tag});

  // activation(spikes @ weight + bias). Exported programs hold calls of this, so its signature is
  // fixed. `terms` are from `_spike_terms`, in the given `layout`; `path` is a kernel of spike_mm.
  m.def(
      "_spike_mm(Tensor spikes, Tensor weight, Tensor? bias, Tensor? terms, int layout, "
      "str activation, str? path) -> Tensor",
      compilable);

  // The bfloat16 terms of float32 weights and their bias on a GPU; empty if they would be of no
  // use.
  m.def("_spike_terms(Tensor weight, Tensor? bias) -> Tensor");

  // The kernel of `_spike_mm` on a GPU, for a layer with its terms, and the reason.
  m.def("_spike_explain(Tensor spikes, Tensor weight, int generation) -> str[]");

  // What lif_front.cpp calls, and exported programs hold. lif_call.h describes the lists.
  m.def(
      "_lif(Tensor x, Tensor[] weight, Tensor beta, Tensor threshold, Tensor[] state, "
      "Tensor? bias, float alpha, float offset, float v_reset, str reset, str timing, "
      "bool inclusive, bool counts, Tensor? gain=None, bool trace=False) -> Tensor[]",
      compilable);

  // What the code loaded on a CUDA tensor's device can do; see tile/choice.h.
  m.def("_generation(Tensor like) -> int");

  // What `backward` calls. Tracing it succeeds and running it raises.
  m.def("_no_backward(Tensor grad, SymInt[] size, str op) -> Tensor", compilable);

  // Checks lines of numbers, and spells them plainly for SciPy; see kernels/cpu/table.h.
  m.def(
      "_tidy_table(Tensor text, str fields, str separator, str decimal, bool? comments, "
      "int[] bounds, float largest, int most_entries) -> (Tensor, int[], str)");

  m.def("_host_memory() -> int");

  m.def("_has_cuda() -> bool", [] {
#ifdef SPMM_WITH_CUDA
    return true;
#else
    return false;
#endif
  });
}
