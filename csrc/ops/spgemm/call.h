// Sparse times sparse, as far as it is the same on every device.
#pragma once

#include <array>

#include "ops/spgemm/matrix.h"
#include "ops/spgemm/ops.h"

namespace spmm::ops {

// Operands that have been checked, but for the contents of their index arrays. The pattern, or
// mask, may be undefined.
struct SparseOperands {
  const char* op;
  Sparse a;
  Sparse b;
  Sparse pattern;
  bool b_is_transposed;
  bool wants_int64;
  bool may_widen;

  spgemm::Problem problem() const;

  // Raises if the indices are invalid, naming the matrix and the row. Waits for the device.
  void validate() const;

  // Raises if this process may not use the memory for a result of at least so many entries.
  void check_host_memory(int64_t nnz) const;

  // Allocates an uninitialised result, or raises with its size if there is no memory for it.
  Sparse allocate_result(int64_t nnz) const;
};

using Orders = std::array<spgemm::Order, 3>;  // of a, b and the pattern

// What a device does with operands. Any of these fails on invalid indices.
class SparseEngine {
 public:
  virtual ~SparseEngine() = default;

  virtual Orders survey(const SparseOperands& operands) const = 0;

  // Checks the indices too, but by a device-side assertion where an exception would mean waiting.
  virtual void check(const SparseOperands& operands) const = 0;

  // Beyond this many columns in b, only those in use are numbered.
  virtual int64_t most_columns(const Sparse& b) const = 0;

  // The next two take b untransposed, and `multiply` needs entries in both a and b.
  virtual Sparse multiply(const SparseOperands& operands) const = 0;
  virtual void fill_pattern(const SparseOperands& operands, const Tensor& values) const = 0;

  // This needs that b is transposed, all rows are sorted, the pattern has entries, and the indices
  // are valid.
  virtual void intersect(const SparseOperands& operands, const Tensor& values,
                         const Tensor& found) const = 0;
};

SparseOperands check_sparse_operands(const char* op, const Sparse& a, const Sparse& b,
                                     c10::SymIntArrayRef b_shape, bool b_is_csc,
                                     const std::optional<Tensor>& pattern_crow,
                                     const std::optional<Tensor>& pattern_col, bool may_widen);

std::vector<Tensor> sparse_product(const SparseEngine& engine, SparseOperands operands,
                                   bool drop_zeros);

Tensor sparse_product_values(const SparseEngine& engine, SparseOperands operands);

// Registers both operators for an engine's device.
template <typename Engine>
struct SparseOperators {
  static void register_with(torch::Library& m) {
    m.impl("spgemm_arrays", TORCH_FN(product));
    m.impl("spgemm_values_arrays", TORCH_FN(values));
  }

 private:
  static std::vector<Tensor> product(const Tensor& a_crow, const Tensor& a_col,
                                     const Tensor& a_values, const Tensor& b_crow,
                                     const Tensor& b_col, const Tensor& b_values,
                                     c10::SymIntArrayRef b_shape,
                                     const std::optional<Tensor>& mask_crow,
                                     const std::optional<Tensor>& mask_col, bool b_is_csc,
                                     bool drop_zeros, bool widen) {
    return sparse_product(
        Engine(),
        check_sparse_operands(kSpgemm, {a_crow, a_col, a_values}, {b_crow, b_col, b_values},
                              b_shape, b_is_csc, mask_crow, mask_col, widen),
        drop_zeros);
  }

  static Tensor values(const Tensor& a_crow, const Tensor& a_col, const Tensor& a_values,
                       const Tensor& b_crow, const Tensor& b_col, const Tensor& b_values,
                       c10::SymIntArrayRef b_shape, const Tensor& crow, const Tensor& col,
                       bool b_is_csc) {
    return sparse_product_values(
        Engine(), check_sparse_operands(kSpgemmValues, {a_crow, a_col, a_values},
                                        {b_crow, b_col, b_values}, b_shape, b_is_csc, crow, col,
                                        /*may_widen=*/false));
  }
};

}  // namespace spmm::ops
