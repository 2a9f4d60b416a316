// The signatures behind prepared matrices. plan.h describes `plan`. Wherever one takes `gpu`, that
// is (multiprocessors, shared bytes per block, capability) or nothing for the CPU, and `generation`
// is that of
// `_generation`; so a test can pretend to have any card.
#include "ops/common/family.h"
#include "ops/prepared/general.h"

namespace spmm::ops {

TORCH_LIBRARY_FRAGMENT(spmm, m) {
  Family family(m, "prepared");

  // activation(beta * input + alpha * (a @ b)); with `linear`, the same for b @ a.T. `path` forces
  // one by name. Exported programs hold calls of this, so its signature is fixed.
  family.forward_only<PreparedProduct>(
      "_prepared_product(Tensor[] tensors, int[] plan, int rows, int columns, Tensor b, "
      "Tensor? input, float beta, float alpha, str reduce, str activation, bool linear, str? path) "
      "-> Tensor");

  // The same with tensors in place of beta and alpha, and into `out`. Their signatures are fixed
  // too.
  family.forward_only<PreparedGeneral>(
      "_prepared_general(Tensor[] tensors, int[] plan, int rows, int columns, Tensor b, "
      "Tensor? input, float beta, float alpha, Tensor? beta_tensor, Tensor? alpha_tensor, "
      "str reduce, bool linear) -> Tensor");
  family.forward_only<PreparedGeneralInto>(
      "_prepared_general_into(Tensor(a!) out, Tensor[] tensors, int[] plan, int rows, int columns, "
      "Tensor b, Tensor? input, float beta, float alpha, Tensor? beta_tensor, "
      "Tensor? alpha_tensor, str reduce, bool linear) -> ()");

  // The path or kernel that it would take, and the reason.
  m.def(
      "_prepared_explain(Tensor[] tensors, int[] plan, int rows, int columns, Tensor b, "
      "Tensor? bias, str reduce, bool linear, int[]? gpu, int generation) -> str[]");

  // The names of each layout's tensors, and those of its paths. Layouts come in the list's order.
  m.def("_layout_parts() -> Dict(str, str[])");
  m.def("_layout_paths() -> Dict(str, str[])");

  // The plan of a matrix in these layouts.
  m.def(
      "_prepared_plan(bool may_expand, bool may_repair, int nnz, str[] layouts, Dict(str, int) "
      "numbers) -> int[]");

  // The time that kernels/prepared/choice.h expects of a plan, and the bytes of its tensors.
  // `threads` is that of `Device`.
  m.def(
      "_prepared_cost(int[] plan, int rows, int columns, ScalarType dtype, bool linear, "
      "int? width, int[]? gpu, int generation, int? threads) -> (float, int)");

  // One round of kernels/prepared/rows/voting.h on a valid matrix. It gives the next `kept`.
  m.def("_vote(Tensor crow, Tensor col, Tensor kept, Tensor(a!) labels, int round) -> Tensor");

  // `count` rows with their zeros, from `first`, which is a multiple of 32.
  m.def(
      "_prepared_rows(Tensor[] tensors, int[] plan, int rows, int columns, int first, int count) "
      "-> Tensor");
}

}  // namespace spmm::ops
