#include "ops/spike/call.h"

#include "ops/layouts/operand.h"

namespace spmm::ops {

void check_spike_dtype(const Tensor& spikes) {
  const at::ScalarType dtype = spikes.scalar_type();
  TORCH_CHECK(dtype == at::kBool || dtype == at::kByte || spikes.is_floating_point(), kSpikeMm,
              ": expected spikes to be bool, uint8 or floating point, but got ", dtype);
}

SpikeCall::SpikeCall(const Tensor& spikes, const Tensor& weight, const std::optional<Tensor>& bias,
                     std::string_view activation)
    : weight_(weight), bias_(bias), activation_(activation) {
  spike::Problem& p = problem_;
  p.dtype = parse_dtype(kSpikeMm, "weight", weight);
  check_matrix(kSpikeMm, {"weight", weight});
  check_spike_dtype(spikes);
  check_device(kSpikeMm, {"spikes", spikes}, {"weight", weight});
  TORCH_CHECK(spikes.dim() > 0 && spikes.size(-1) == weight.size(0), kSpikeMm,
              ": expected spikes to have ", weight.size(0), " inputs, but got shape ",
              spikes.sizes());
  p.spikes_are_bytes = !spikes.is_floating_point();
  rows_ = leading_as_rows(p.spikes_are_bytes ? spikes : spikes.to(weight.scalar_type()));
  p.batch = checked_size(kSpikeMm, rows_.size(0));
  p.inner = checked_size(kSpikeMm, weight.size(0));
  p.width = checked_size(kSpikeMm, weight.size(1));
  p.spikes = {rows_.const_data_ptr(), 0, rows_.stride(0), stride_of(rows_, 1, 1)};
  p.weight = {weight.const_data_ptr(), 0, stride_of(weight, 0, 0), stride_of(weight, 1, 1)};
  p.activation = parse_activation(kSpikeMm, activation);
  if (!bias) return;
  check_bias(kSpikeMm, *bias, weight, p.width);
  p.bias = {bias->const_data_ptr(), 0, 0, bias->stride(0)};
}

MatrixProduct SpikeCall::product() const {
  return checked_linear(kSpikeMm, rows_.to(weight_.scalar_type()), weight_.t(), bias_, activation_);
}

SpikeCall SpikeCall::of_rows(int64_t first, int64_t count) const {
  return {rows_.slice(0, first, first + count), weight_, bias_, activation_};
}

SpikeCall SpikeCall::of_columns(int64_t first, int64_t count) const {
  return {rows_, weight_.slice(1, first, first + count),
          bias_ ? std::optional(bias_->slice(0, first, first + count)) : bias_, activation_};
}

SparseSpikeCall::SparseSpikeCall(const Tensor& spikes, const CsrArrays& weight, int64_t columns,
                                 const std::optional<Tensor>& bias, std::string_view activation)
    : arrays_(weight),
      bias_(bias),
      weight_({kSpikeMm, weight.crow, weight.col, weight.values,
               weight.values.new_empty({}).expand({columns})}),
      call_(spikes, weight.values.new_empty({}).expand({weight_.problem().rows, columns}), bias,
            activation) {
  TORCH_CHECK(weight.crow.dim() == 1 && weight.col.dim() == 1 && weight.values.dim() == 1, kSpikeMm,
              ": expected weight to be one matrix");
}

void SparseSpikeCall::validate() const {
  validate_indices(kSpikeMm, arrays_.crow, arrays_.col, weight().inner, "weight");
}

void SparseSpikeCall::multiply_all(const Tensor& out) const {
  if (out.is_cpu()) validate();
  const c10::impl::ExcludeDispatchKeyGuard keeps_dtype(c10::autocast_dispatch_keyset);
  const std::vector<Tensor> pattern = transposed_pattern(arrays_.crow, arrays_.col, weight().inner);
  const Tensor values = arrays_.values.gather(0, pattern[2]);
  const Tensor columns =
      call_.rows().t().to(values.scalar_type(), false, false, at::MemoryFormat::Contiguous);
  const Tensor sums =
      bias_ ? CsrAddmm::call(bias_->unsqueeze(1), pattern[0], pattern[1], values, columns, 1, 1)
            : CsrMm::call(pattern[0], pattern[1], values, columns, "sum", std::nullopt);
  activate(call_.problem().activation, out.copy_(sums.t()));
}

spike::Kernel parse_spike_kernel(std::string_view name) {
  return parse_name<spike::Kernel>(kSpikeMm, "kernel", name, spike::kKernelNames);
}

}  // namespace spmm::ops
