#include "ops/layouts/operand.h"

#include "ops/common/arguments.h"

namespace spmm::ops {
namespace {

bool checks_on_host(const Tensor& a) { return a.is_cpu() || (a.is_cuda() && checks_invariants()); }

// Gives the row pointers, and where each entry was. The sort is stable, and makes half the passes
// on 32-bit keys. Clamping keeps a stray row stray.
std::pair<Tensor, Tensor> sort_by_row(const Tensor& entry_rows, int64_t rows) {
  const bool narrows = entry_rows.scalar_type() == at::kLong && rows <= INT32_MAX;
  const Tensor keys = narrows ? entry_rows.clamp(-1, rows).to(at::kInt) : entry_rows;
  const auto [sorted, order] = keys.sort(/*stable=*/true, /*dim=*/-1, /*descending=*/false);
  return {RowPointers::call(sorted, rows), order};
}

void validate_coordinates(const char* op, const Tensor& a) {
  const Tensor on_host = a._indices().cpu();
  const auto indices = on_host.accessor<const int64_t, 2>();
  const int64_t rows = a.size(0);
  const int64_t columns = a.size(1);
  const bool is_sorted = a.is_coalesced();
  for (int64_t i = 0; i < indices.size(1); ++i) {
    const int64_t row = indices[0][i];
    const int64_t column = indices[1][i];
    TORCH_CHECK(row >= 0 && row < rows && column >= 0 && column < columns, op,
                ": expected indices inside the shape ", a.sizes(), ", but got an entry in row ",
                row, ", column ", column);
    TORCH_CHECK(!is_sorted || i == 0 || indices[0][i - 1] <= row, op,
                ": expected sorted rows in a tensor that is marked as coalesced, but got row ", row,
                " after row ", indices[0][i - 1]);
  }
}

CsrArrays from_coordinates(const char* op, const Tensor& a, bool transposed) {
  if (checks_on_host(a)) validate_coordinates(op, a);
  Tensor values = a._values();  // this has no link to autograd
  GradInputs inputs(op);
  inputs.add(a);
  if (!inputs.empty()) values = inputs.with_raising_backward(values.clone());
  const int64_t along = transposed ? 1 : 0;
  const Tensor indices = a._indices();
  const Tensor rows = indices.select(0, along);
  const Tensor columns = indices.select(0, 1 - along);
  if (a.is_coalesced() && !transposed) return {RowPointers::call(rows, a.size(0)), columns, values};
  const auto [crow, order] = sort_by_row(rows, a.size(along));
  return {crow, columns.gather(0, order), values.gather(0, order)};
}

CsrArrays from_compressed(const char* op, const Tensor& a, bool transposed) {
  const CsrArrays given = compressed_arrays(a);
  check_index_arrays(op, given.crow, given.col);
  const bool is_by_rows = a.layout() == at::kSparseCsr || a.layout() == at::kSparseBsr;
  const bool is_blocked = has_blocks(a) && given.values.dim() >= 2;
  const int64_t height = is_blocked ? std::max<int64_t>(given.values.size(-2), 1) : 1;
  const int64_t width = is_blocked ? std::max<int64_t>(given.values.size(-1), 1) : 1;
  const int64_t lines = is_by_rows ? a.size(-2) / height : a.size(-1) / width;
  const int64_t limit = is_by_rows ? a.size(-1) / width : a.size(-2) / height;

  at::DimVector pointers(a.sizes().slice(0, a.dim() - 2));
  at::DimVector indices(pointers);
  pointers.push_back(lines + 1);
  indices.push_back(given.col.size(-1));
  at::DimVector values(indices);
  if (has_blocks(a)) values.append({height, width});
  TORCH_CHECK(given.crow.sizes().equals(pointers) && given.col.sizes().equals(indices) &&
                  given.values.sizes().equals(values) && a.size(-2) % height == 0 &&
                  a.size(-1) % width == 0,
              op, ": expected a ", a.layout(), " tensor of shape ", a.sizes(),
              " to have pointers, indices and values of shapes ", pointers, ", ", indices, " and ",
              values, ", but got ", given.crow.sizes(), ", ", given.col.sizes(), " and ",
              given.values.sizes());

  const bool sorts = is_by_rows == transposed;
  if ((sorts || is_blocked) && checks_on_host(a)) {  // the CSR product checks any other
    const std::string caller =
        is_by_rows ? op : c10::str(op, " (reading ", a.layout(), " as its transpose)");
    validate_indices(caller.c_str(), given.crow, given.col, limit);
  }
  const Tensor entries = is_blocked && transposed ? given.values.mT() : given.values;
  if (!sorts) return {given.crow, given.col, entries};
  const std::vector<Tensor> pattern = transposed_pattern(given.crow, given.col, limit);
  const Tensor& order = pattern[2];
  return {pattern[0], pattern[1],
          is_blocked ? entries.gather(-3, order.unsqueeze(-1).unsqueeze(-1).expand_as(entries))
                     : entries.gather(-1, order)};
}

}  // namespace

CsrArrays by_rows(const char* op, const Tensor& a, bool transposed) {
  TORCH_CHECK(a.sparse_dim() == 2 && a.dense_dim() == 0, op,
              ": expected the sparse operand to have two sparse dimensions and no dense one, but "
              "got ",
              a.sparse_dim(), " and ", a.dense_dim(), " (shape ", a.sizes(), ")");
  return (a.layout() == at::kSparse ? from_coordinates : from_compressed)(op, a, transposed);
}

std::vector<Tensor> transposed_pattern(const Tensor& crow, const Tensor& col, int64_t columns) {
  const auto [pointers, order] = sort_by_row(col, columns);
  return {pointers, EntryRows::call(crow, order), order};
}

}  // namespace spmm::ops
