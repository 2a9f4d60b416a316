#include "ops/spgemm/call.h"

#include <ATen/ops/empty.h>
#include <ATen/ops/searchsorted.h>
#include <c10/core/DeviceGuard.h>

#include <iomanip>

#include "ops/common/arguments.h"
#include "ops/common/host_memory.h"
#include "ops/csr/call.h"

namespace spmm::ops {
namespace {

const char* pattern_name(const char* op) {
  return std::string_view(op) == kSpgemm ? "mask" : "pattern";
}

Sparse checked(const char* op, const char* name, const Sparse& m, int64_t columns,
               const Tensor& like) {
  for (const Tensor* array : {&m.crow, &m.col, &m.values}) {
    if (!array->defined()) continue;
    check_dense(op, {name, *array});
    check_device(op, {name, *array}, {"a's values", like});
    TORCH_CHECK(array->dim() == 1, op, ": expected ", name,
                " to be one matrix, with arrays of one dimension, but got one of shape ",
                array->sizes());
  }
  check_index_arrays(op, m.crow, m.col, name);
  TORCH_CHECK(!m.values.defined() || m.values.numel() == m.nnz(), op, ": expected ", name,
              " to have a value for each of its ", m.nnz(), " indices, but got ", m.values.numel());
  return {m.crow.contiguous(), m.col.contiguous(),
          m.values.defined() ? m.values.contiguous() : m.values, columns};
}

void check_pointer_count(const char* op, const char* name, const Sparse& m, int64_t lines) {
  TORCH_CHECK(m.rows() == lines, op, ": expected ", name, " to have ", lines + 1,
              " pointers, but got ", m.rows() + 1);
}

at::ScalarType index_dtype(const SparseOperands& operands, int64_t nnz) {
  if (operands.wants_int64) return at::kLong;
  TORCH_CHECK(nnz <= INT32_MAX || operands.may_widen, operands.op, ": the result has ", nnz,
              " entries, too many for int32 indices; pass widen=True, or int64 row pointers");
  return nnz <= INT32_MAX ? at::kInt : at::kLong;
}

double result_bytes(const SparseOperands& operands, int64_t nnz) {
  const auto index_bytes = static_cast<double>(c10::elementSize(index_dtype(operands, nnz)));
  const auto value_bytes = static_cast<double>(operands.a.values.element_size());
  return static_cast<double>(nnz) * (index_bytes + value_bytes) +
         static_cast<double>(operands.a.rows() + 1) * index_bytes;
}

void refuse_result(const SparseOperands& operands, const char* bound, int64_t nnz,
                   std::string_view cause) {
  TORCH_CHECK_WITH(OutOfMemoryError, false, operands.op,
                   ": out of memory for the result, which has ", bound, nnz, " entries and needs ",
                   std::fixed, std::setprecision(2), result_bytes(operands, nnz) / (1 << 30),
                   " GiB. Multiply fewer rows of a at a time, or pass a mask. ", cause);
}

// Numbers a column by where it first occurs among b's sorted columns, which this gives back. A
// column of `other` that b lacks gets the number after those.
Tensor renumber_columns(const char* op, Sparse& b, Sparse& other) {
  const int64_t count = b.nnz();
  TORCH_CHECK(count < spgemm::kMaxColumns, op, ": expected b to have fewer than 2^31 columns or ",
              "entries, but got ", b.columns, " and ", count);
  Tensor names = std::get<0>(b.col.sort()).to(at::kLong);
  for (Sparse* m : {&b, &other}) {
    if (!m->col.defined()) continue;
    const Tensor given = m->col.to(at::kLong);
    m->col = at::searchsorted(names, given, /*out_int32=*/true);
    m->columns = count + 1;
    if (m == &b) continue;
    m->col.masked_fill_(names.index_select(0, m->col.clamp_max(count - 1)).ne(given), count);
  }
  return names;
}

// The transpose has a pointer for each column, so where most are unused they are renumbered first,
// in b and in the matrix that shares them.
void transpose_b(SparseOperands& operands) {
  Sparse& b = operands.b;
  if (b.columns > 2 * b.nnz() + (1 << 20)) {
    renumber_columns(operands.op, b, operands.b_is_transposed ? operands.a : operands.pattern);
  }
  b = transposed(b);
  operands.b_is_transposed = !operands.b_is_transposed;
}

void restore_columns(const Tensor& col, const Tensor& names) {
  const Tensor table = names.to(col.scalar_type());
  for (const Tensor& stretch : col.split(1 << 22)) stretch.copy_(table.index_select(0, stretch));
}

// Gives the columns' names if they were renumbered.
Tensor make_plain(const SparseEngine& engine, SparseOperands& operands) {
  if (operands.b_is_transposed) transpose_b(operands);
  TORCH_CHECK(operands.b.rows() <= spgemm::kMaxCount, operands.op, ": expected at most ",
              spgemm::kMaxCount, " rows in b, but got ", operands.b.rows());
  if (operands.b.columns <= engine.most_columns(operands.b)) return {};
  return renumber_columns(operands.op, operands.b, operands.pattern);
}

bool is_plain(const SparseEngine& engine, const SparseOperands& operands) {
  return !operands.b_is_transposed && operands.b.columns <= engine.most_columns(operands.b);
}

Sparse empty_product(const SparseOperands& operands) {
  Sparse result = operands.allocate_result(0);
  result.crow.zero_();
  return result;
}

Sparse whole_product(const SparseEngine& engine, SparseOperands& operands) {
  const bool is_empty = operands.a.rows() == 0 || operands.a.nnz() == 0 || operands.b.nnz() == 0;
  // `multiply` checks the indices, but they may be rearranged first, or never reach it.
  if (is_empty || !is_plain(engine, operands)) engine.survey(operands);
  if (is_empty) return empty_product(operands);
  const Tensor names = make_plain(engine, operands);
  Sparse result = engine.multiply(operands);
  if (names.defined()) restore_columns(result.col, names);
  return result;
}

Sparse masked_product(const SparseEngine& engine, SparseOperands& operands, bool drop_zeros) {
  using spgemm::Order;
  const auto [a_order, b_order, mask_order] = engine.survey(operands);
  if (operands.a.nnz() == 0 || operands.b.nnz() == 0 || operands.pattern.nnz() == 0) {
    return empty_product(operands);
  }
  if (a_order == Order::kUnsorted) operands.a = with_sorted_rows(operands.a);
  if (mask_order == Order::kUnsorted) operands.pattern = with_sorted_rows(operands.pattern);
  if (mask_order != Order::kCanonical) operands.pattern = without_repeats(operands.pattern);
  const Sparse mask = operands.pattern;
  if (!operands.b_is_transposed) {
    transpose_b(operands);
  } else if (b_order == Order::kUnsorted) {
    operands.b = with_sorted_rows(operands.b);
  }

  Sparse result = operands.allocate_result(mask.nnz());
  result.crow.copy_(mask.crow);
  result.col.copy_(mask.col);
  const Tensor found = at::empty({mask.nnz()}, mask.col.options().dtype(at::kBool));
  engine.intersect(operands, result.values, found);
  keep_entries(result, [&](int64_t start, int64_t length) {
    return drop_zeros ? result.values.narrow(0, start, length).ne(0)
                      : found.narrow(0, start, length);
  });
  return result;
}

}  // namespace

spgemm::Problem SparseOperands::problem() const {
  return {parse_dtype(op, "a's values", a.values), a.view(), b.view(), pattern.view()};
}

void SparseOperands::validate() const {
  validate_indices(op, a.crow, a.col, a.columns, "a");
  validate_indices(op, b.crow, b.col, b.columns, b_is_transposed ? "the transpose of b" : "b");
  if (pattern.crow.defined()) {
    validate_indices(op, pattern.crow, pattern.col, pattern.columns, pattern_name(op));
  }
}

// The kernel would grant the memory, and kill the process when it is used.
void SparseOperands::check_host_memory(int64_t nnz) const {
  const double bytes = result_bytes(*this, nnz);
  if (bytes > (1 << 30) && bytes > static_cast<double>(host_memory_bytes())) {
    refuse_result(*this, "at least ", nnz, "That is more than this process may use.");
  }
}

Sparse SparseOperands::allocate_result(int64_t nnz) const {
  const at::ScalarType index = index_dtype(*this, nnz);
  if (a.values.is_cpu()) check_host_memory(nnz);
  Sparse result{.columns = b.columns};
  try {
    const at::TensorOptions options = a.values.options();
    result = {at::empty({a.rows() + 1}, options.dtype(index)),
              at::empty({nnz}, options.dtype(index)), at::empty({nnz}, options), b.columns};
  } catch (const c10::OutOfMemoryError& error) {
    refuse_result(*this, "", nnz, error.what_without_backtrace());
  } catch (const c10::Error& error) {
    if (!a.values.is_cpu()) throw;
    refuse_result(*this, "", nnz, error.what_without_backtrace());
  }
  return result;
}

SparseOperands check_sparse_operands(const char* op, const Sparse& a, const Sparse& b,
                                     c10::SymIntArrayRef b_shape, bool b_is_csc,
                                     const std::optional<Tensor>& pattern_crow,
                                     const std::optional<Tensor>& pattern_col, bool may_widen) {
  TORCH_CHECK(b_shape.size() == 2 && b_shape[0] >= 0 && b_shape[1] >= 0, op,
              ": expected b_shape to be its rows and columns, but got ", b_shape);
  TORCH_CHECK(pattern_crow.has_value() == pattern_col.has_value(), op,
              ": expected both of the mask's arrays or neither, but got one");
  const int64_t inner = b_shape[0].expect_int();
  const int64_t columns = b_shape[1].expect_int();
  parse_dtype(op, "a's values", a.values);
  check_alike(op, {"b", b.values}, {"a", a.values});
  SparseOperands operands{op,
                          checked(op, "a", a, inner, a.values),
                          checked(op, "b", b, b_is_csc ? inner : columns, a.values),
                          {},
                          b_is_csc,
                          columns > INT32_MAX,
                          may_widen};
  check_pointer_count(op, "b", operands.b, b_is_csc ? columns : inner);
  if (pattern_crow && pattern_col) {
    const char* name = pattern_name(op);
    operands.pattern = checked(op, name, {*pattern_crow, *pattern_col}, columns, a.values);
    check_pointer_count(op, name, operands.pattern, operands.a.rows());
  }
  for (const Tensor* array : {&a.crow, &a.col, &b.crow, &b.col}) {
    operands.wants_int64 |= array->scalar_type() == at::kLong;
  }
  TORCH_CHECK(operands.a.rows() <= spgemm::kMaxCount && operands.b.nnz() <= spgemm::kMaxCount, op,
              ": expected at most ", spgemm::kMaxCount, " rows in a and entries in b, but got ",
              operands.a.rows(), " and ", operands.b.nnz());
  return operands;
}

std::vector<Tensor> sparse_product(const SparseEngine& engine, SparseOperands operands,
                                   bool drop_zeros) {
  const c10::DeviceGuard guard(operands.a.values.device());
  const bool is_masked = operands.pattern.crow.defined();
  Sparse result =
      is_masked ? masked_product(engine, operands, drop_zeros) : whole_product(engine, operands);
  if (drop_zeros && !is_masked) {
    keep_entries(result, [&](int64_t start, int64_t length) {
      return result.values.narrow(0, start, length).ne(0);
    });
  }
  return {result.crow, result.col, result.values};
}

Tensor sparse_product_values(const SparseEngine& engine, SparseOperands operands) {
  const c10::DeviceGuard guard(operands.a.values.device());
  Tensor values = at::empty({operands.pattern.nnz()}, operands.a.values.options());
  const bool is_zero = operands.a.nnz() == 0 || operands.b.nnz() == 0;
  if (is_zero || !is_plain(engine, operands)) engine.check(operands);
  if (is_zero) return values.zero_();
  make_plain(engine, operands);
  engine.fill_pattern(operands, values);
  return values;
}

}  // namespace spmm::ops
