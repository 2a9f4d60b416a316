// The operators on the plain arrays of two sparse matrices.
#pragma once

#include "ops/common/operator.h"

namespace spmm::ops {

using Spgemm = Operator<"spmm::spgemm_arrays", "spmm::spgemm",
                        std::vector<Tensor>(
                            const Tensor& a_crow, const Tensor& a_col, const Tensor& a_values,
                            const Tensor& b_crow, const Tensor& b_col, const Tensor& b_values,
                            c10::SymIntArrayRef b_shape, const std::optional<Tensor>& mask_crow,
                            const std::optional<Tensor>& mask_col, bool b_is_csc, bool drop_zeros,
                            bool widen)>;

using SpgemmValues =
    Operator<"spmm::spgemm_values_arrays", "spmm::spgemm_values",
             Tensor(const Tensor& a_crow, const Tensor& a_col, const Tensor& a_values,
                    const Tensor& b_crow, const Tensor& b_col, const Tensor& b_values,
                    c10::SymIntArrayRef b_shape, const Tensor& crow, const Tensor& col,
                    bool b_is_csc)>;

constexpr const char* kSpgemm = Spgemm::kShownName;
constexpr const char* kSpgemmValues = SpgemmValues::kShownName;

}  // namespace spmm::ops
