// The operators behind all neurons, on plain tensors.
#pragma once

#include "ops/common/operator.h"

namespace spmm::ops {

// schemas.cpp describes the arguments.
using Neurons =
    Operator<"spmm::_neurons", "spmm::lif",
             std::vector<Tensor>(const Tensor& x, at::TensorList state, std::string_view names,
                                 at::TensorList tensors, at::ArrayRef<double> numbers,
                                 std::string_view reset, std::string_view timing, bool inclusive,
                                 at::TensorList events, at::TensorList weight, int64_t delay,
                                 std::string_view output, int64_t traced)>;

using FireMaps =
    Operator<"spmm::_fire_maps", "spmm::lif",
             std::vector<Tensor>(const Tensor& x, at::TensorList state, std::string_view names,
                                 at::TensorList tensors, at::ArrayRef<double> numbers,
                                 std::string_view reset, std::string_view timing, bool inclusive,
                                 at::IntArrayRef window, int64_t divisor,
                                 const std::optional<Tensor>& residual, at::ScalarType dtype)>;

using FoldedNorm =
    Operator<"spmm::_folded_norm", "spmm::lif",
             std::vector<Tensor>(
                 const Tensor& mean, const Tensor& variance, const std::optional<Tensor>& weight,
                 const std::optional<Tensor>& bias, double epsilon,
                 const std::optional<Tensor>& scale, const std::optional<Tensor>& shift)>;

using HalvedRows =
    Operator<"spmm::_halved_rows", "spmm::lif", std::vector<Tensor>(const Tensor& matrix)>;

using Transposed = Operator<"spmm::_transposed", "spmm::lif",
                            Tensor(const Tensor& matrices, at::ScalarType dtype)>;

constexpr const char* kLif = Neurons::kShownName;
constexpr const char* kRecurrentLif = "spmm::recurrent_lif";

}  // namespace spmm::ops
