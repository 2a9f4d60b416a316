#include "ops/layouts/edges.h"

namespace spmm::ops {
namespace {

constexpr const char* kEdges = EdgesAsCsr::kShownName;

layouts::Reals reals_of(const Tensor& array) {
  return {array.data_ptr(), array.scalar_type() == at::kDouble};
}

// Checks arrays that have an index for each entry.
void check_entries(const Tensor& row, std::initializer_list<const Tensor*> others) {
  for (const Tensor* each : others) {
    const at::ScalarType type = each->scalar_type();
    check_alike(kEdges, {"an array of indices", *each}, {"the rows", row});
    TORCH_CHECK((type == at::kInt || type == at::kLong) && row.dim() == 1 && row.is_contiguous() &&
                    each->is_contiguous() && each->sizes() == row.sizes(),
                kEdges, ": expected contiguous int32 or int64 arrays of one length, but got ", type,
                " of shapes ", row.sizes(), " and ", each->sizes());
  }
}

void check_weights(const Tensor& weights, const Tensor& row) {
  check_device(kEdges, {"the edges' weights", weights}, {"the edges", row});
  TORCH_CHECK(weights.sizes() == row.sizes(), kEdges, ": expected a weight for each of ",
              row.size(0), " edges, but got shape ", weights.sizes());
}

}  // namespace

std::vector<Tensor> edges_as_csr(const EdgeKernels& kernels, const Tensor& edge_index, int64_t rows,
                                 int64_t columns, int64_t loops, bool reverses, bool is_sorted,
                                 bool parks_loops) {
  const at::ScalarType type = edge_index.scalar_type();
  TORCH_CHECK(
      (type == at::kInt || type == at::kLong) && edge_index.dim() == 2 && edge_index.size(0) == 2,
      kEdges, ": expected edge_index to be int32 or int64 of shape (2, E), but got ", type,
      " of shape ", edge_index.sizes());
  TORCH_CHECK(0 <= loops && loops <= std::min(rows, columns), kEdges, ": cannot add ", loops,
              " loops to a graph from ", columns, " nodes to ", rows);
  // The CPU raises on a fault, where a GPU would fail an assertion.
  if (edge_index.is_cuda() && checks_invariants()) {
    EdgesAsCsr::call(edge_index.cpu(), rows, columns, 0, reverses, is_sorted, false);
  }
  const Tensor given = stride_of(edge_index, 1, 1) == 1 ? edge_index : edge_index.contiguous();
  const auto end_of_edges = [&](bool is_second) {
    const int64_t skipped = is_second ? given.stride(0) * given.element_size() : 0;
    return Indices{static_cast<const char*>(given.const_data_ptr()) + skipped, 0,
                   type == at::kLong};
  };
  const layouts::Edges edges{end_of_edges(reverses), end_of_edges(!reverses), given.size(1), loops};
  const int64_t count = edges.count();
  const int64_t all_rows = rows + (parks_loops ? 1 : 0);
  is_sorted &= !parks_loops;
  const at::TensorOptions options =
      given.options().dtype(index_type(std::max({count, all_rows, columns})));

  Tensor row = given.new_empty({count}, options);
  Tensor order = given.new_empty({count}, options);
  if (count > 0) {
    kernels.list({{edges, rows, columns, is_sorted, parks_loops, to_fill(row), to_fill(order)},
                  1,
                  {row},
                  {}});
  }
  if (count > 0 && !is_sorted && row.scalar_type() == at::kInt) {
    kernels.sort(row, order, static_cast<int>(all_rows));
  } else if (!is_sorted && row.scalar_type() == at::kLong) {
    std::tie(row, order) = row.sort(/*stable=*/std::optional(true), /*dim=*/0);
  }
  const Tensor crow = given.new_empty({all_rows + 1}, options);
  const Tensor col = given.new_empty({count}, options);
  const layouts::RowPointers pointers{indices_of(row), count, all_rows, to_fill(crow)};
  kernels.compress({{pointers, edges, indices_of(order), to_fill(col)}, 1, {crow}, {}});
  return {crow, col, row, order};
}

JobCall<layouts::WeighEntries> weigh_entries_call(const Tensor& row, const Tensor& col,
                                                  const Tensor& order, const MaybeTensor& weights,
                                                  int64_t loops, double edge, double added_loop,
                                                  std::optional<double> given_loop,
                                                  bool in_float64) {
  check_entries(row, {&col, &order});
  const at::ScalarType type = in_float64 ? at::kDouble : at::kFloat;
  if (weights) check_weights(*weights, row);
  const Tensor by_number = weights ? weights->to(type).contiguous() : Tensor();
  const Tensor result = row.new_empty(row.sizes(), row.options().dtype(type));
  const layouts::WeighEntries job{.row = indices_of(row),
                                  .col = indices_of(col),
                                  .order = indices_of(order),
                                  .entries = row.size(0),
                                  .given = row.size(0) - loops,
                                  .by_number = weights ? reals_of(by_number) : layouts::Reals{},
                                  .edge = edge,
                                  .added_loop = added_loop,
                                  .replaces_loops = given_loop.has_value(),
                                  .given_loop = given_loop.value_or(0),
                                  .weights = reals_of(result)};
  return {job, row.size(0) > 0 ? 1 : 0, {result}, {by_number}};
}

JobCall<layouts::ScaleByDegree> scale_by_degree_call(const Tensor& crow, const Tensor& row,
                                                     const Tensor& col, const Tensor& weights) {
  check_pattern(crow, col);
  check_entries(row, {&col});
  check_weights(weights, row);
  TORCH_CHECK(weights.scalar_type() == at::kFloat || weights.scalar_type() == at::kDouble, kEdges,
              ": expected weights of float32 or float64, but got ", weights.scalar_type());
  const int64_t nodes = crow.size(0) - 1;
  const Tensor values = weights.contiguous();
  const c10::impl::ExcludeDispatchKeyGuard keeps_dtype(c10::autocast_dispatch_keyset);
  const Tensor degrees = CsrMm::call(crow, col, values, values.new_ones({nodes}), "sum", {});
  const Tensor result = values.new_empty(values.sizes());
  const layouts::ScaleByDegree job{indices_of(row),  indices_of(col),   row.size(0),     nodes,
                                   reals_of(values), reals_of(degrees), reals_of(result)};
  return {job, row.size(0) > 0 ? 1 : 0, {result}, {values, degrees}};
}

}  // namespace spmm::ops
