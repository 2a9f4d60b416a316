// The CPU side of a product of spikes.
#include <ATen/ops/addmm.h>
#include <ATen/ops/mm.h>
#include <ATen/ops/stack.h>

#include "kernels/cpu/activations.h"
#include "kernels/cpu/nonzeros.h"
#include "kernels/cpu/scatter.h"
#include "ops/csr/ops.h"
#include "ops/spike/call.h"

namespace spmm::ops::on_cpu {
namespace {

Tensor multiply_events(const SpikeCall& call, const std::optional<Tensor>& bias) {
  const spike::Problem& p = call.problem();
  const Tensor& weight = call.weight();
  const Tensor crow = weight.new_empty({p.batch + 1}, at::kLong);
  auto* starts = crow.mutable_data_ptr<int64_t>();
  cpu::count_nonzeros(cpu::spikes_of(p), starts);
  const Tensor col = weight.new_empty({starts[p.batch]}, at::kInt);
  const Tensor values = call.rows().new_empty({starts[p.batch]});
  cpu::list_nonzeros(cpu::spikes_of(p), starts, col.mutable_data_ptr<int32_t>(),
                     values.mutable_data_ptr());
  const Tensor sizes = values.to(weight.scalar_type());
  return activate(p.activation, bias ? CsrAddmm::call(*bias, crow, col, sizes, weight, 1, 1)
                                     : CsrMm::call(crow, col, sizes, weight, "sum", std::nullopt));
}

Tensor multiply_on_cpu(const Tensor& spikes, const Tensor& weight,
                       const std::optional<Tensor>& bias, std::string_view activation,
                       KernelName path) {
  const SpikeCall call(spikes, weight, bias, activation);
  const spike::Problem& p = call.problem();
  if (p.batch == 0 || p.width == 0) return empty_with_width(spikes, p.width, weight);
  if (path ? parse_spike_kernel(*path) == spike::Kernel::kEvents : cpu::events_pay(p)) {
    at::DimVector shape(spikes.sizes());
    shape.back() = p.width;
    return multiply_events(call, bias).view(shape);
  }
  const at::ScalarType dtype = cpu::widens_weights(p) ? at::kFloat : weight.scalar_type();
  // On so few outputs, `contiguous` takes three to five times as long.
  const Tensor right =
      cpu::transposes_weights(p) ? at::stack(weight.unbind(1)).t() : weight.to(dtype);
  const Tensor out = empty_with_width(spikes, p.width, right);
  Tensor rows = leading_as_rows(out);
  bias ? at::addmm_out(rows, bias->to(dtype), call.rows().to(dtype), right)
       : at::mm_out(rows, call.rows().to(dtype), right);
  return activate(p.activation, out).to(weight.scalar_type());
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
    const double fired = cpu::share_of_nonzeros(cpu::spikes_of(sparse.call().problem()));
    return static_cast<int64_t>(fired * static_cast<double>(rows.size(0)));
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
