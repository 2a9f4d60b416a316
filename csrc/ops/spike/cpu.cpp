// The CPU side of a product of spikes.
#include "kernels/cpu/scatter.h"
#include "ops/csr/ops.h"
#include "ops/spike/call.h"

namespace spmm::ops::on_cpu {
namespace {

// Unlike a GPU, the CPU can look at the firing rate before it picks a path.
Tensor multiply_on_cpu(const Tensor& spikes, const Tensor& weight,
                       const std::optional<Tensor>& bias, std::string_view activation,
                       KernelName path) {
  const SpikeCall call(spikes, weight, bias, activation);
  const Tensor& rows = call.rows();
  Tensor out = empty_with_width(spikes, weight.size(1), weight);
  if (out.numel() == 0) return out;
  // Weights whose rows are not contiguous are copied first, which takes many rows to pay. An
  // estimate.
  const bool suits_events = weight.stride(1) == 1 || rows.size(0) >= 128;
  const bool by_events =
      path ? parse_spike_kernel(*path) == spike::Kernel::kEvents
           : suits_events && 8 * rows.count_nonzero().item<int64_t>() < rows.numel();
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

Tensor multiply_sparse_on_cpu(const Tensor& spikes, const Tensor& crow, const Tensor& col,
                              const Tensor& values, int64_t columns,
                              const std::optional<Tensor>& bias, std::string_view activation,
                              KernelName path) {
  const SparseSpikeCall sparse(spikes, {crow, col, values}, columns, bias, activation);
  const Tensor& rows = sparse.call().rows();
  Tensor out = empty_with_width(spikes, columns, values);
  if (out.numel() == 0) return out;
  // In times that each entry is added: sorting them takes 32, and then a row of spikes 1/16.
  // Estimates.
  const auto times_added = [&] {
    return rows.count_nonzero().item<int64_t>() / std::max<int64_t>(rows.size(1), 1);
  };
  const bool by_events = path ? parse_spike_kernel(*path) == spike::Kernel::kEvents
                              : rows.size(0) <= 32 || times_added() < 32 + rows.size(0) / 16;
  if (!by_events) {
    sparse.multiply_all(leading_as_rows(out));
    return out;
  }
  spike::Problem p = sparse.call().problem();
  p.out = out.mutable_data_ptr();
  if (checks_invariants()) sparse.validate();
  if (!cpu::run_scatter(p, sparse.weight())) sparse.validate();
  return activate(p.activation, out);
}

}  // namespace

TORCH_LIBRARY_IMPL(spmm, CPU, m) {
  m.impl("_spike_product", TORCH_FN(multiply_on_cpu));
  m.impl("_spike_sparse_product", TORCH_FN(multiply_sparse_on_cpu));
}

}  // namespace spmm::ops::on_cpu
