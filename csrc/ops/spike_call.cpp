// The checks of a product of spikes, its front, and its CPU side.
#include "ops/spike_call.h"

#include "ops/csr_ops.h"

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

spike::Kernel parse_spike_kernel(std::string_view name) {
  return parse_name<spike::Kernel>(kSpikeMm, "kernel", name, spike::kKernelNames);
}

namespace {

// A sparse tensor is a list of events already.
Tensor front(const Tensor& spikes, const Tensor& weight, KernelName kernel) {
  check_dense(kSpikeMm, {"weight", weight});
  if (spikes.layout() == at::kStrided) {
    return SpikeMm::call(spikes, weight, std::nullopt, std::nullopt, 0, "none", kernel);
  }
  check_spike_dtype(spikes);
  check_matrix(kSpikeMm, {"weight", weight});
  TORCH_CHECK(!kernel || parse_spike_kernel(*kernel) == spike::Kernel::kEvents, kSpikeMm,
              ": expected no kernel but 'events' for sparse spikes, but got '", kernel.value_or(""),
              "'");
  const CsrArrays a = unpack_csr(kSpikeMm, "spikes", spikes);
  TORCH_CHECK(spikes.sym_size(-1) == weight.sym_size(0), kSpikeMm, ": expected spikes to have ",
              weight.sym_size(0), " inputs, but got shape ", spikes.sym_sizes());
  return CsrMm::call(a.crow, a.col, a.values.to(weight.scalar_type()), weight, "sum", std::nullopt);
}

// The CPU can look at the firing rate.
Tensor multiply_on_cpu(const Tensor& spikes, const Tensor& weight,
                       const std::optional<Tensor>& bias, const std::optional<Tensor>& /*terms*/,
                       int64_t /*layout*/, std::string_view activation, KernelName path) {
  const SpikeCall call(spikes, weight, bias, activation);
  const Tensor& rows = call.rows();
  Tensor out = empty_with_width(spikes, weight.size(1), weight);
  if (out.numel() == 0) return out;
  const bool by_events =
      path ? parse_spike_kernel(*path) == spike::Kernel::kEvents
           : weight.stride(1) == 1 && 8 * rows.count_nonzero().item<int64_t>() < rows.numel();
  if (!by_events) {
    call.product().multiply_with_aten(leading_as_rows(out).t());
    return out;
  }
  const CsrArrays a = unpack_csr(kSpikeMm, "spikes", rows.to_sparse_csr());
  const Tensor values = a.values.to(weight.scalar_type());
  const Tensor sums = bias ? CsrAddmm::call(*bias, a.crow, a.col, values, weight, 1, 1)
                           : CsrMm::call(a.crow, a.col, values, weight, "sum", std::nullopt);
  return activate(call.problem().activation, sums).view(out.sizes());
}

std::vector<std::string> explain(const Tensor& spikes, const Tensor& weight, int64_t generation) {
  const spike::Problem p = SpikeCall(spikes, weight, std::nullopt, "none").problem();
  const bool stacks = spike::can_stack(p, static_cast<int>(generation));
  const spike::Choice choice = spike::choose(p, {stacks && !allows_tf32(), true});
  return {std::string(spike::kKernelNames.at(static_cast<size_t>(choice.kernel))), choice.reason};
}

}  // namespace

TORCH_LIBRARY_IMPL(spmm, CompositeImplicitAutograd, m) {
  m.impl("spike_mm", TORCH_FN(front));
  m.impl("_spike_explain", TORCH_FN(explain));
}

TORCH_LIBRARY_IMPL(spmm, CPU, m) { m.impl("_spike_mm", TORCH_FN(multiply_on_cpu)); }

}  // namespace spmm::ops
