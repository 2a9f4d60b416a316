// The operators on spikes that are the same on every device.
#include "ops/csr/ops.h"
#include "ops/spike/call.h"

namespace spmm::ops {
namespace {

// A sparse tensor is a list of events already.
Tensor front(const Tensor& spikes, const Tensor& weight, KernelName kernel) {
  check_dense(kSpikeMm, {"weight", weight});
  if (spikes.layout() == at::kStrided) {
    return SpikeMm::call(spikes, weight, std::nullopt, "none", kernel);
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

std::vector<std::string> explain(const Tensor& spikes, const Tensor& weight, at::IntArrayRef gpu,
                                 int64_t generation) {
  const spike::Problem p = SpikeCall(spikes, weight, std::nullopt, "none").problem();
  const spike::Choice choice =
      spike::choose(p, parse_gpu(kSpikeMm, gpu), static_cast<int>(generation), allows_tf32());
  return {std::string(spike::kKernelNames.at(static_cast<size_t>(choice.kernel))), choice.reason};
}

}  // namespace

TORCH_LIBRARY_IMPL(spmm, CompositeImplicitAutograd, m) {
  m.impl("spike_mm", TORCH_FN(front));
  m.impl("_spike_explain", TORCH_FN(explain));
}

}  // namespace spmm::ops
