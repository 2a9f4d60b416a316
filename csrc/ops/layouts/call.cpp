#include "ops/layouts/call.h"

#include <c10/util/accumulate.h>

namespace spmm::ops {
namespace {

at::IntArrayRef batch_of(const Tensor& array) { return array.sizes().slice(0, array.dim() - 1); }

// An array for each item of the batch that `like` belongs to.
Tensor new_arrays(const Tensor& like, int64_t length, at::ScalarType dtype) {
  at::DimVector shape(batch_of(like));
  shape.push_back(length);
  return like.new_empty(shape, like.options().dtype(dtype));
}

layouts::Values to_move(const Tensor& from, const Tensor& to) {
  return {from.const_data_ptr(), to.mutable_data_ptr(),
          element_bytes(parse_dtype(kLayouts, "a's values", from))};
}

}  // namespace

void check_pattern(const Tensor& crow, const Tensor& col) {
  check_index_arrays(kLayouts, crow, col);
  TORCH_CHECK(batch_of(crow) == batch_of(col), kLayouts,
              ": expected pointers and indices for the same batch, but got shapes ", crow.sizes(),
              " and ", col.sizes());
  TORCH_CHECK(crow.size(-1) > 1 || col.size(-1) == 0, kLayouts,
              ": expected no entries in an empty matrix, but got ", col.size(-1));
}

JobCall<layouts::RowPointers> row_pointers_call(const Tensor& entry_rows, int64_t rows) {
  const at::ScalarType type = entry_rows.scalar_type();
  TORCH_CHECK((type == at::kInt || type == at::kLong) && entry_rows.dim() > 0 && rows >= 0,
              kLayouts, ": expected an array of int32 or int64 indices, but got ", type,
              " of shape ", entry_rows.sizes());
  const Tensor sorted = entry_rows.contiguous();
  const int64_t nnz = sorted.size(-1);
  const Tensor crow = new_arrays(sorted, rows + 1, index_type(nnz));
  return {{indices_of(sorted), nnz, rows, to_fill(crow)},
          c10::multiply_integers(batch_of(sorted)),
          {crow},
          {sorted}};
}

JobCall<layouts::EntryRows> entry_rows_call(const Tensor& crow, const Tensor& places) {
  check_pattern(crow, places);
  const Tensor pointers = crow.contiguous();
  const Tensor wanted = places.contiguous();
  const int64_t rows = crow.size(-1) - 1;
  const Tensor found = new_arrays(places, places.size(-1), index_type(rows));
  return {{{indices_of(pointers), rows, places.size(-1)}, indices_of(wanted), to_fill(found)},
          c10::multiply_integers(batch_of(crow)),
          {found},
          {pointers, wanted}};
}

void check_blocks(const Tensor& crow, const Tensor& col, const Tensor& values, int64_t columns) {
  check_pattern(crow, col);
  check_device(kLayouts, {"a's values", values}, {"a's row pointers", crow});
  TORCH_CHECK(values.dim() == col.dim() + 2 && values.sizes().slice(0, col.dim()) == col.sizes() &&
                  values.size(-2) > 0 && values.size(-1) > 0 && columns % values.size(-1) == 0,
              kLayouts, ": expected a block for each index of shape ", col.sizes(),
              ", whose width divides ", columns, ", but got values of shape ", values.sizes());
}

JobCall<layouts::BlocksAsCsr> blocks_as_csr_call(const Tensor& crow, const Tensor& col,
                                                 const Tensor& values, int64_t columns) {
  check_blocks(crow, col, values, columns);
  const int64_t items = c10::multiply_integers(batch_of(col));
  const int64_t count = col.size(-1);
  const int64_t height = values.size(-2);
  const int64_t width = values.size(-1);
  const int64_t block_rows = crow.size(-1) - 1;
  const int64_t nnz = count * height * width;
  const Tensor pointers = crow.contiguous();
  const Tensor indices = col.contiguous();
  const Tensor blocks = values.reshape({items, count, height, width});
  const at::ScalarType index = index_type(std::max(nnz, columns));
  std::vector<Tensor> csr{new_arrays(col, block_rows * height + 1, index),
                          new_arrays(col, nnz, index), new_arrays(col, nnz, values.scalar_type())};
  const layouts::BlocksAsCsr job{.blocks = {indices_of(pointers), block_rows, count},
                                 .block_col = indices_of(indices),
                                 .block_columns = columns / width,
                                 .height = height,
                                 .width = width,
                                 .item_stride = blocks.stride(0),
                                 .block_stride = blocks.stride(1),
                                 .row_stride = blocks.stride(2),
                                 .col_stride = blocks.stride(3),
                                 .values = to_move(blocks, csr[2]),
                                 .crow = to_fill(csr[0]),
                                 .col = to_fill(csr[1])};
  return {job, items, std::move(csr), {pointers, indices, blocks}};
}

JobCall<layouts::TransposedValues> transposed_values_call(const Tensor& crow, const Tensor& col,
                                                          const Tensor& values,
                                                          const Tensor& known_crow,
                                                          const Tensor& known_col,
                                                          const Tensor& order) {
  const char* op = TransposedValues::kShownName;
  check_index_arrays(op, crow, col);
  check_index_arrays(op, known_crow, known_col);
  check_index_arrays(op, known_crow, order);
  check_device(op, {"a's values", values}, {"a's row pointers", crow});
  check_device(op, {"its transpose", order}, {"a's row pointers", crow});
  TORCH_CHECK(crow.dim() == 1 && col.dim() == 1 && crow.sizes() == known_crow.sizes() &&
                  col.sizes() == known_col.sizes() && col.sizes() == order.sizes() &&
                  col.sizes() == values.sizes(),
              op, ": expected the ", known_crow.numel(), " row pointers and ", order.numel(),
              " entries that were transposed, but got shapes ", crow.sizes(), ", ", col.sizes(),
              " and ", values.sizes());
  c10::SmallVector<Tensor, 6> in;
  for (const Tensor* each : {&crow, &col, &known_crow, &known_col, &order, &values}) {
    in.push_back(each->contiguous());
  }
  const Tensor gathered = values.new_empty(values.sizes());
  const layouts::TransposedValues job{indices_of(in[0]), indices_of(in[1]),       indices_of(in[2]),
                                      indices_of(in[3]), indices_of(in[4]),       crow.size(0) - 1,
                                      col.size(0),       to_move(in[5], gathered)};
  return {job, 1, {gathered}, std::move(in)};
}

Tensor multiply_arrays(const Tensor& crow, const Tensor& col, const Tensor& values, const Tensor& b,
                       const MaybeTensor& input, double beta, double alpha,
                       const MaybeTensor& beta_tensor, const MaybeTensor& alpha_tensor,
                       std::string_view reduce) {
  if (!beta_tensor && !alpha_tensor) {
    if (!input && alpha == 1) return CsrMm::call(crow, col, values, b, reduce, std::nullopt);
    if (input && reduce == "sum") return CsrAddmm::call(*input, crow, col, values, b, beta, alpha);
  }
  return CsrProduct::call(crow, col, values, b, input, beta, alpha, beta_tensor, alpha_tensor,
                          reduce);
}

Tensor multiply_blocks_as_csr(const Tensor& crow, const Tensor& col, const Tensor& values,
                              const Tensor& b, const MaybeTensor& input, double beta, double alpha,
                              const MaybeTensor& beta_tensor, const MaybeTensor& alpha_tensor,
                              std::string_view reduce) {
  const std::vector<Tensor> csr = BlocksAsCsr::call(crow, col, values, inner_size(b));
  return multiply_arrays(csr[0], csr[1], csr[2], b, input, beta, alpha, beta_tensor, alpha_tensor,
                         reduce);
}

}  // namespace spmm::ops
