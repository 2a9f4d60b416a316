// The product with a prepared matrix, on plain tensors.
#pragma once

#include "ops/common/operator.h"

namespace spmm::ops {

using PreparedProduct =
    Operator<"spmm::_prepared_product", "torch_spmm.PreparedMatrix",
             Tensor(at::TensorList tensors, at::IntArrayRef plan, int64_t rows, int64_t columns,
                    const Tensor& b, const std::optional<Tensor>& input, double beta, double alpha,
                    std::string_view reduce, std::string_view activation, bool linear,
                    KernelName path)>;

constexpr const char* kPrepared = PreparedProduct::kShownName;

}  // namespace spmm::ops
