// The checks of a product of spikes.
#pragma once

#include "kernels/spike/choice.h"
#include "ops/csr/call.h"
#include "ops/spike/ops.h"
#include "ops/tile/call.h"

namespace spmm::ops {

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
  const Tensor& weight() const { return weight_; }

  // The product of some rows of the spikes, and that with some columns of the weights.
  SpikeCall of_rows(int64_t first, int64_t count) const;
  SpikeCall of_columns(int64_t first, int64_t count) const;

 private:
  Tensor weight_;
  std::optional<Tensor> bias_;
  std::string_view activation_;
  Tensor rows_;
  spike::Problem problem_;
};

class SparseSpikeCall {
 public:
  SparseSpikeCall(const Tensor& spikes, const CsrArrays& weight, int64_t columns,
                  const std::optional<Tensor>& bias, std::string_view activation);

  // Its weights only have the shape and the dtype of the sparse ones.
  const SpikeCall& call() const { return call_; }
  const csr::Problem& weight() const { return weight_.problem(); }

  // Raises on bad indices, and names the row. Waits for the device.
  void validate() const;

  // Multiplies by every entry, into a contiguous matrix.
  void multiply_all(const Tensor& out) const;

 private:
  CsrArrays arrays_;
  std::optional<Tensor> bias_;
  CsrCall weight_;
  SpikeCall call_;
};

spike::Kernel parse_spike_kernel(std::string_view name);

}  // namespace spmm::ops
