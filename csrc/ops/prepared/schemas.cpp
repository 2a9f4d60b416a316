// The signatures behind prepared matrices. plan.h describes `plan`. Wherever one takes `gpu`, that
// is (multiprocessors, shared bytes per block) or nothing for the CPU, and `generation` is that of
// `_generation`; so a test can pretend to have any card.
#include "ops/common/family.h"
#include "ops/prepared/call.h"

namespace spmm::ops {

TORCH_LIBRARY_FRAGMENT(spmm, m) {
  Family family(m, "prepared");

  // activation(beta * input + alpha * (a @ b)); with `linear`, the same for b @ a.T. `path` forces
  // one by name. Exported programs hold calls of this, so its signature is fixed.
  family.forward_only<PreparedProduct>(
      "_prepared_product(Tensor[] tensors, int[] plan, int rows, int columns, Tensor b, "
      "Tensor? input, float beta, float alpha, str reduce, str activation, bool linear, str? path) "
      "-> Tensor");

  // The path or kernel that it would take, and the reason.
  m.def(
      "_prepared_explain(Tensor[] tensors, int[] plan, int rows, int columns, Tensor b, "
      "Tensor? bias, str reduce, bool linear, int[]? gpu, int generation) -> str[]");

  // The names of each layout's tensors, and those of its paths. Layouts come in the list's order.
  m.def("_layout_parts() -> Dict(str, str[])");
  m.def("_layout_paths() -> Dict(str, str[])");

  // The plan of a matrix with these values in these layouts.
  m.def("_prepared_plan(Tensor values, str[] layouts, Dict(str, int) numbers) -> int[]");

  // Those of the plan's layouts that pay, at any width of b or at the one given.
  m.def(
      "_worth_holding(int[] plan, int rows, int columns, int? width, int[]? gpu, int generation) "
      "-> str[]");

  // The panel layout's table, steps, rows per phase and window. The arrays must be valid.
  m.def(
      "_pack_panel(Tensor crow, Tensor col, Tensor values, int columns, int capacity, int[] gpu) "
      "-> (Tensor, Tensor, int, int)");
}

}  // namespace spmm::ops
