// The product of spikes, on plain tensors.
#pragma once

#include "ops/common/operator.h"

namespace spmm::ops {

using SpikeMm =
    Operator<"spmm::_spike_product", "spmm::spike_mm",
             Tensor(const Tensor& spikes, const Tensor& weight, const std::optional<Tensor>& bias,
                    std::string_view activation, KernelName path)>;

using SparseSpikeMm =
    Operator<"spmm::_spike_sparse_product", "spmm::spike_mm",
             Tensor(const Tensor& spikes, const Tensor& crow, const Tensor& col,
                    const Tensor& values, int64_t columns, const std::optional<Tensor>& bias,
                    std::string_view activation, KernelName path)>;

constexpr const char* kSpikeMm = SpikeMm::kShownName;

}  // namespace spmm::ops
