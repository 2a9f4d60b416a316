// The operators on spikes that are the same on every device.
#include "ops/csr/ops.h"
#include "ops/layouts/operand.h"
#include "ops/spike/call.h"

namespace spmm::ops {
namespace {

CsrArrays entries_by_rows(const char* op, const Tensor& weight) {
  CsrArrays a = by_rows(op, weight, false);
  if (!has_blocks(weight)) return a;
  const std::vector<Tensor> entries = BlocksAsCsr::call(a.crow, a.col, a.values, weight.size(1));
  return {entries[0], entries[1], entries[2]};
}

// A sparse tensor is a list of events already.
Tensor front(const Tensor& spikes, const Tensor& weight, KernelName kernel) {
  if (weight.layout() != at::kStrided) {
    check_matrix(kSpikeMm, {"weight", weight});
    const auto [crow, col, values] = weight.layout() == at::kSparseCsr
                                         ? unpack_csr(kSpikeMm, "weight", weight)
                                         : entries_by_rows(kSpikeMm, weight);
    return SparseSpikeMm::call(spikes.to_dense(), crow, col, values, weight.size(1), std::nullopt,
                               "none", kernel);
  }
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
                                 int64_t generation, bool is_sparse) {
  const spike::Problem p = SpikeCall(spikes, weight, std::nullopt, "none").problem();
  const spike::Choice choice =
      is_sparse
          ? spike::choose_for_sparse(p)
          : spike::choose(p, parse_gpu(kSpikeMm, gpu), static_cast<int>(generation), allows_tf32());
  return {std::string(spike::kKernelNames.at(static_cast<size_t>(choice.kernel))), choice.reason};
}

}  // namespace

TORCH_LIBRARY_IMPL(spmm, CompositeImplicitAutograd, m) {
  m.impl("spike_mm", TORCH_FN(front));
  m.impl("_spike_explain", TORCH_FN(explain));
}

}  // namespace spmm::ops
