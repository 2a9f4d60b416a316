// The neurons on the CPU: threads take runs of them, and a recurrent layer goes step by step.
#include "kernels/cpu/lif.h"

#include <ATen/ops/arange.h>
#include <ATen/ops/repeat_interleave.h>
#include <ATen/ops/searchsorted.h>

#include "ops/neuron/call.h"
#include "ops/spike/ops.h"

namespace spmm::ops::on_cpu {
namespace {

// The last step's spikes times the weights, by rows, in the accumulator's type.
class Feedback {
 public:
  explicit Feedback(const LifCall& call)
      : weight_(call.weight.back().to(call.results[1].scalar_type())) {
    if (!call.sparse) return;
    const Tensor &crow = call.weight[0], &col = call.weight[1];
    validate_indices(call.op, crow, col, call.sequence.width);
    // The transpose, which can be the left operand.
    const auto [columns, order] = col.sort(true, 0, false);
    weight_ = weight_.index_select(0, order);
    col_ = at::repeat_interleave(crow.diff().to(at::kLong)).index_select(0, order);
    crow_ = at::searchsorted(columns, at::arange(crow.size(0), columns.options()));
  }

  Tensor operator()(const Tensor& spikes) const {
    if (!crow_.defined()) {
      return SpikeMm::call(spikes, weight_, std::nullopt, "none", std::nullopt);
    }
    const Tensor columns = spikes.t().to(weight_.scalar_type()).contiguous();
    return CsrMm::call(crow_, col_, weight_, columns, "sum", std::nullopt).t().contiguous();
  }

 private:
  Tensor weight_;
  Tensor crow_;
  Tensor col_;
};

void run(const LifCall& call) {
  const neuron::Sequence& s = call.sequence;
  if (call.weight.empty()) return cpu::run_lif(s, {0, s.steps}, nullptr, nullptr);
  // The feedback is read as raw memory, so it must keep its dtype.
  const c10::impl::ExcludeDispatchKeyGuard keeps_dtype(c10::autocast_dispatch_keyset);
  const Feedback feedback(call);
  const Tensor last = call.results[2].view({s.batch, s.width});
  call.first_spikes.defined() ? last.copy_(call.first_spikes.view_as(last)) : last.zero_();
  for (int64_t step = 0; step < s.steps; ++step) {
    cpu::run_lif(s, {step, step + 1}, feedback(last).const_data_ptr(),
                 last.mutable_data_ptr<bool>());
  }
}

}  // namespace

TORCH_LIBRARY_IMPL(spmm, CPU, m) { m.impl("_lif", TORCH_FN(run_neurons<run>)); }

}  // namespace spmm::ops::on_cpu
