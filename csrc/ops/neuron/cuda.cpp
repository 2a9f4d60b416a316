// The CUDA side of the neurons.
#include <ATen/OpMathType.h>
#include <c10/cuda/CUDAGuard.h>

#include "kernels/common/transpose.h"
#include "kernels/neuron/kernels.h"
#include "ops/common/captures.h"
#include "ops/common/on_cuda.h"
#include "ops/neuron/maps.h"

namespace spmm::ops::on_cuda {
namespace {

void run(const LifCall& call) {
  const neuron::Sequence& s = call.sequence;
  const c10::cuda::CUDAGuard guard(call.inputs.device());
  if (call.weight.empty()) return neuron::run_lif(s, current_gpu(), current_stream());
  if (call.has_sparse_weight()) {
    if (checks_invariants()) call.validate_weight();
    if (is_capturing()) note_captured(call.weight);
    const bool is_small = neuron::is_small_network(s, call.recurrence);
    return (is_small ? neuron::run_recurrent : neuron::run_network)(
        s, call.recurrence, current_gpu(), ScratchContext());
  }
  // Every step reads whole rows, so a transposed matrix is worth one copy.
  const Tensor& weight = call.weight[0];
  const Tensor rows = stride_of(weight, 1, 1) == 1 || s.steps < 8 ? weight : weight.contiguous();
  neuron::Recurrence recurrence = call.recurrence;
  recurrence.dense = {rows.const_data_ptr(), 0, stride_of(rows, 0, 0), stride_of(rows, 1, 1)};
  neuron::run_recurrent(s, recurrence, current_gpu(), ScratchContext());
}

std::optional<neuron::Stored> stored_as(at::ScalarType dtype, const Tensor& x) {
  if (dtype == x.scalar_type()) return neuron::Stored::kOwn;
  if (dtype == at::kByte) return neuron::Stored::kByte;
  return dtype == at::kHalf ? std::optional(neuron::Stored::kHalf) : std::nullopt;
}

std::vector<Tensor> fire_maps(const MapsArguments& args) {
  const Tensor& x = args.x;
  const c10::cuda::CUDAGuard guard(x.device());
  neuron::Maps maps = checked_maps(args);
  const auto out_type = stored_as(args.dtype, x);
  const auto residual_type = stored_as(args.residual.value_or(x).scalar_type(), x);
  const bool are_vectors = is_aligned(x) && is_aligned(args.residual.value_or(x)) &&
                           std::all_of(args.state.begin(), args.state.end(), is_aligned);
  if (!out_type || !residual_type || !are_vectors) return fire_maps_in_passes(args);
  {
    LifCall call({x, args.state, args.dynamics});
    if (neuron::suits_kernel(call.sequence, maps)) {
      call.results[0] = x.new_empty(pooled_shape(x, maps), args.dtype);
      maps.out = call.results[0].mutable_data_ptr();
      maps.out_type = *out_type;
      maps.residual = args.residual ? args.residual->const_data_ptr() : nullptr;
      maps.residual_type = *residual_type;
      neuron::run_maps(call.sequence, maps, ScratchContext());
      return call.results;
    }
  }
  return fire_maps_in_passes(args);
}

std::vector<Tensor> fold_norm(const Tensor& mean, const Tensor& variance,
                              const std::optional<Tensor>& weight,
                              const std::optional<Tensor>& bias, double epsilon,
                              const std::optional<Tensor>& scale,
                              const std::optional<Tensor>& shift) {
  const c10::cuda::CUDAGuard guard(mean.device());
  const at::ScalarType own = mean.scalar_type(), wide = at::toOpMathType(own);
  c10::SmallVector<Tensor, 6> held;
  const auto read = [&](const std::optional<Tensor>& array, at::ScalarType dtype) -> const void* {
    if (!array) return nullptr;
    check_device(kLif, {"a batch norm", *array}, {"its mean", mean});
    TORCH_CHECK(array->sizes() == mean.sizes(), kLif,
                ": expected a batch norm's tensors to have shape ", mean.sizes(), ", but got ",
                array->sizes());
    return held.emplace_back(array->to(dtype).contiguous()).const_data_ptr();
  };
  const neuron::Norm norm{parse_dtype(kLif, "mean", mean),
                          mean.numel(),
                          read(mean, own),
                          read(variance, own),
                          read(weight, own),
                          read(bias, own),
                          epsilon,
                          read(scale, wide),
                          read(shift, wide)};
  std::vector<Tensor> results{mean.new_empty(mean.sizes(), wide),
                              mean.new_empty(mean.sizes(), wide)};
  if (norm.channels == 0) return results;
  neuron::fold_norm(norm, results[0].mutable_data_ptr(), results[1].mutable_data_ptr(),
                    current_stream());
  return results;
}

std::vector<Tensor> halve_rows(const Tensor& matrix) {
  check_matrix(kLif, {"matrix", matrix});
  const c10::cuda::CUDAGuard guard(matrix.device());
  current_blas();  // the product that follows may be a capture's first, which cannot make it
  const Tensor rows = matrix.contiguous();
  const Tensor halves = rows.new_empty(rows.sizes(), at::kHalf),
               scales = rows.new_empty({rows.size(0)});
  if (rows.size(0) > 0) {
    neuron::halve_rows(rows.const_data_ptr<float>(), rows.size(0), rows.size(1),
                       halves.mutable_data_ptr(), scales.mutable_data_ptr<float>(),
                       current_stream());
  }
  return {halves, scales};
}

Tensor transpose_matrices(const Tensor& matrices, at::ScalarType dtype) {
  const bool is_from_bytes = matrices.scalar_type() == at::kByte;
  // With a side under 16, most of the kernel's squares would be empty. An estimate.
  const bool suits = matrices.dim() == 3 && matrices.is_contiguous() && matrices.size(0) > 0 &&
                     std::min(matrices.size(1), matrices.size(2)) >= 16 &&
                     (is_from_bytes || matrices.scalar_type() == dtype);
  if (!suits) return transposed_by_copy(matrices, dtype);
  const c10::cuda::CUDAGuard guard(matrices.device());
  Tensor out = matrices.new_empty({matrices.size(0), matrices.size(2), matrices.size(1)}, dtype);
  transpose(
      {matrices.const_data_ptr(), out.mutable_data_ptr(), parse_dtype(kLif, "the result", out),
       matrices.size(1), matrices.size(2), matrices.size(0), is_from_bytes},
      current_stream());
  return out;
}

}  // namespace

TORCH_LIBRARY_IMPL(spmm, CUDA, m) {
  m.impl("_neurons", TORCH_FN(run_neurons<run>));
  m.impl("_fire_maps", TORCH_FN(run_maps<fire_maps>));
  m.impl("_folded_norm", TORCH_FN(fold_norm));
  m.impl("_halved_rows", TORCH_FN(halve_rows));
  m.impl("_transposed", TORCH_FN(transpose_matrices));
}

}  // namespace spmm::ops::on_cuda
