// The checks of a product of spikes.
#pragma once

#include "kernels/spike/choice.h"
#include "ops/spike/ops.h"
#include "ops/tile/call.h"

namespace spmm::ops {

// Raise it with any change to what `_spike_terms` makes; torch_spmm/nn/_spike.py has it too. A
// program exported with another number then splits the weights itself.
constexpr int64_t kTermsVersion = 1;

void check_spike_dtype(const Tensor& spikes);

class SpikeCall {
 public:
  SpikeCall(const Tensor& spikes, const Tensor& weight, const std::optional<Tensor>& bias,
            std::string_view activation);

  // The problem has no `out` yet.
  const spike::Problem& problem() const { return problem_; }

  // The same product as a linear layer's, with the spikes in the weights' dtype.
  MatrixProduct product() const;

  bool is_binary() const { return rows_.scalar_type() == at::kBool; }

  // The spikes as a matrix, of bytes or of the weights' dtype.
  const Tensor& rows() const { return rows_; }

 private:
  const Tensor& weight_;
  const std::optional<Tensor>& bias_;
  std::string_view activation_;
  Tensor rows_;
  spike::Problem problem_;
};

spike::Kernel parse_spike_kernel(std::string_view name);

}  // namespace spmm::ops
