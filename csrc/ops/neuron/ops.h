// The operator behind all neurons, on plain tensors.
#pragma once

#include "ops/common/operator.h"

namespace spmm::ops {

using Neurons =
    Operator<"spmm::_lif", "spmm::lif",
             std::vector<Tensor>(const Tensor& x, at::TensorList weight, const Tensor& beta,
                                 const Tensor& threshold, at::TensorList state,
                                 const std::optional<Tensor>& bias, double alpha, double offset,
                                 double v_reset, std::string_view reset, std::string_view timing,
                                 bool inclusive, bool counts, const std::optional<Tensor>& gain,
                                 bool trace)>;

constexpr const char* kLif = Neurons::kShownName;
constexpr const char* kRecurrentLif = "spmm::recurrent_lif";

}  // namespace spmm::ops
