// The CPU side of the neurons.
#include <ATen/OpMathType.h>
#include <ATen/ops/from_blob.h>

#include "kernels/cpu/lif.h"
#include "ops/common/host_memory.h"
#include "ops/neuron/maps.h"
#include "ops/spike/ops.h"

namespace spmm::ops::on_cpu {
namespace {

void run_dense(const LifCall& call) {
  const neuron::Sequence& s = call.sequence;
  // The feedback is read as raw memory, so it must keep its dtype.
  const c10::impl::ExcludeDispatchKeyGuard keeps_dtype(c10::autocast_dispatch_keyset);
  const Tensor weight = call.weight[0].to(call.results[1].scalar_type());
  Tensor feedback;
  cpu::run_recurrent(s, call.recurrence, [&](const bool* spikes) {
    const Tensor rows = at::from_blob(const_cast<bool*>(spikes), {s.batch, s.width}, at::kBool);
    feedback = SpikeMm::call(rows, weight, std::nullopt, "none", std::nullopt);
    return feedback.const_data_ptr();
  });
}

void run(const LifCall& call) {
  if (const Tensor& out = call.results[0]; out.defined())
    advise_huge_pages(out.mutable_data_ptr(), out.nbytes());
  if (call.weight.empty()) return cpu::run_lif(call.sequence);
  if (!call.has_sparse_weight()) return run_dense(call);
  checks_invariants() ? call.validate_weight() : call.validate_delays();
  if (!cpu::run_network(call.sequence, call.recurrence)) call.validate_weight();
}

std::vector<Tensor> fold_norm(const Tensor& mean, const Tensor& variance,
                              const std::optional<Tensor>& weight,
                              const std::optional<Tensor>& bias, double epsilon,
                              const std::optional<Tensor>& scale,
                              const std::optional<Tensor>& shift) {
  const at::ScalarType wide = at::toOpMathType(mean.scalar_type());
  Tensor factor = (variance.to(wide) + epsilon).rsqrt_();
  if (weight) factor.mul_(*weight);
  Tensor moved = (shift ? *shift - mean : -mean.to(wide)).mul_(factor);
  if (bias) moved.add_(*bias);
  return {scale ? factor.mul_(*scale) : factor, moved};
}

}  // namespace

TORCH_LIBRARY_IMPL(spmm, CPU, m) {
  m.impl("_neurons", TORCH_FN(run_neurons<run>));
  m.impl("_fire_maps", TORCH_FN(run_maps<fire_maps_in_passes>));
  m.impl("_folded_norm", TORCH_FN(fold_norm));
  m.impl("_transposed", TORCH_FN(transposed_by_copy));
}

}  // namespace spmm::ops::on_cpu
