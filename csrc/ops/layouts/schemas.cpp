// The signatures behind products with PyTorch's other sparse layouts. None waits for the device.
#include "ops/common/family.h"
#include "ops/layouts/ops.h"

namespace spmm::ops {

TORCH_LIBRARY_FRAGMENT(spmm, m) {
  Family family(m, "layouts");

  // As `_csr_product` and `_csr_product_into`, for a tensor in any sparse layout on either side of
  // a dense one. The repeats of an uncoalesced COO tensor stay apart.
  m.def(
      "_layout_product(Tensor a, Tensor b, Tensor? input, float beta, float alpha, "
      "Tensor? beta_tensor, Tensor? alpha_tensor, str reduce) -> Tensor");
  m.def(
      "_layout_product_into(Tensor(a!) out, Tensor a, Tensor b, Tensor? input, float beta, "
      "float alpha, Tensor? beta_tensor, Tensor? alpha_tensor, str reduce) -> ()");

  // The row pointers and columns of the transpose, and where each of its entries was.
  m.def("_transposed_pattern(Tensor crow, Tensor col, int columns) -> Tensor[]");

  // kernels/layouts/jobs.h describes these four. Exported programs hold calls of the last.
  family.without_gradient<RowPointers>("_row_pointers(Tensor entry_rows, int rows) -> Tensor");
  family.without_gradient<EntryRows>("_entry_rows(Tensor crow, Tensor places) -> Tensor");
  family.forward_only<BlocksAsCsr>(
      "_blocks_as_csr(Tensor crow, Tensor col, Tensor values, int columns) -> Tensor[]");
  family.forward_only<TransposedValues>(
      "_transposed_values(Tensor crow, Tensor col, Tensor values, Tensor known_crow, "
      "Tensor known_col, Tensor order) -> Tensor");

  // kernels/layouts/edges.h describes these three, and exported programs hold calls of them. The
  // first gives the row pointers, and each entry's column, row and edge number. Its edges run from
  // edge_index[0] to edge_index[1], unless it reverses them; `is_sorted` is said of their targets.
  family.without_gradient<EdgesAsCsr>(
      "_edges_as_csr(Tensor edge_index, SymInt rows, SymInt columns, SymInt loops, bool reverses, "
      "bool is_sorted, bool parks_loops=False) -> Tensor[]");
  // `weights` goes by edge number, added loops included. The result is float32 or float64.
  family.forward_only<EntryWeights>(
      "_entry_weights(Tensor row, Tensor col, Tensor order, Tensor? weights, SymInt loops, "
      "float edge, float added_loop, float? given_loop, bool in_float64) -> Tensor");
  family.forward_only<ScaledByDegree>(
      "_scaled_by_degree(Tensor crow, Tensor row, Tensor col, Tensor weights) -> Tensor");

  // As `_csr_product`, for the arrays of a BSR matrix.
  family.forward_only<BsrProduct>(
      "_bsr_product(Tensor crow, Tensor col, Tensor values, Tensor b, Tensor? input, float beta, "
      "float alpha, Tensor? beta_tensor, Tensor? alpha_tensor, str reduce) -> Tensor");

  // What `strip_rows` of kernels/layouts/bsr.h says of a sum with one matrix.
  m.def(
      "_bsr_strip_rows(int rows, int nnz, int height, int width, Tensor b, int generation) -> int");
}

}  // namespace spmm::ops
