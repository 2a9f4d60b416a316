// The CUDA side of the neurons.
#include <ATen/Context.h>
#include <c10/cuda/CUDAGuard.h>

#include "kernels/neuron/kernels.h"
#include "ops/common/captures.h"
#include "ops/common/on_cuda.h"
#include "ops/neuron/call.h"

namespace spmm::ops::on_cuda {
namespace {

void run(const LifCall& call) {
  const neuron::Sequence& s = call.sequence;
  const c10::cuda::CUDAGuard guard(call.inputs.device());
  if (call.weight.empty()) return neuron::run_lif(s, current_gpu(), current_stream());

  neuron::Recurrence recurrence;
  Tensor rows;
  if (call.sparse) {
    if (at::globalContext().checkSparseTensorInvariants() == true) {
      validate_indices(call.op, call.weight[0], call.weight[1], s.width);
    }
    if (is_capturing()) note_captured(call.weight);
    recurrence.sparse = call.sparse->problem();
  } else {
    // Every step reads whole rows, so a transposed matrix is worth one copy.
    rows = stride_of(call.weight[0], 1, 1) == 1 || s.steps < 8 ? call.weight[0]
                                                               : call.weight[0].contiguous();
    recurrence.dense = {rows.const_data_ptr(), 0, stride_of(rows, 0, 0), stride_of(rows, 1, 1)};
  }
  if (call.first_spikes.defined())
    recurrence.first_spikes = call.first_spikes.const_data_ptr<bool>();
  recurrence.last_spikes = call.results[2].mutable_data_ptr<bool>();
  const at::DataPtr scratch = allocate_on_cuda(neuron::recurrent_scratch_bytes(s));
  neuron::run_recurrent(s, recurrence, current_gpu(), scratch.get(), current_stream());
}

}  // namespace

TORCH_LIBRARY_IMPL(spmm, CUDA, m) { m.impl("_lif", TORCH_FN(run_neurons<run>)); }

}  // namespace spmm::ops::on_cuda
