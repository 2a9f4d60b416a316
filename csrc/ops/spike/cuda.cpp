// The CUDA side of a product of spikes.
#include <ATen/ops/addmm.h>
#include <ATen/ops/mm.h>
#include <c10/cuda/CUDAGuard.h>

#include "kernels/spike/kernels.h"
#include "ops/common/on_cuda.h"
#include "ops/spike/call.h"

namespace spmm::ops::on_cuda {
namespace {

bool stacks(const spike::Problem& p) { return spike::can_stack(p, tile::loaded_generation()); }

// The shape of the weights' terms, whose rows are padded to whole vectors.
std::array<int64_t, 2> terms_shape(const spike::Problem& p) {
  return {spike::stacked_inner(p.inner), round_up(p.width, 8)};
}

Tensor stack_weights(const spike::Problem& p, const Tensor& weight) {
  Tensor terms = weight.new_empty(terms_shape(p), at::kBFloat16);
  if (terms.size(1) > p.width) terms.narrow(1, p.width, terms.size(1) - p.width).zero_();
  spike::stack_weights(p, terms.mutable_data_ptr(), terms.size(1), current_stream());
  return terms;
}

Tensor make_terms(const Tensor& weight, const std::optional<Tensor>& bias) {
  const SpikeCall call(weight.new_empty({0, weight.size(0)}), weight, bias, "none");
  const c10::cuda::CUDAGuard guard(weight.device());
  return stacks(call.problem()) ? stack_weights(call.problem(), weight)
                                : weight.new_empty({0}, at::kBFloat16);
}

// Spikes and small counts go through cuBLAS; the tile kernel adds the parts with graded values.
void multiply_terms(const SpikeCall& call, const Tensor& terms, Tensor out, const Gpu& gpu) {
  const spike::Problem& p = call.problem();
  const Tensor stacked = terms.new_empty({p.batch, terms.size(0)});
  const at::DataPtr words = allocate_on_cuda(tile::live_bytes(p.inner, p.batch));
  auto* live = call.is_binary() ? nullptr : static_cast<uint32_t*>(words.get());
  spike::stack_spikes(p, stacked.mutable_data_ptr(), live, current_stream());
  for (int64_t begin = 0, end = 0; begin < terms.size(0); begin = end) {
    end = spike::slice_end(p.inner, begin);
    const Tensor left = stacked.slice(1, begin, end);
    const Tensor right = terms.slice(0, begin, end).narrow(1, 0, p.width);
    begin == 0 ? at::mm_out(out, left, right, at::kFloat)
               : at::addmm_out(out, out, left, right, at::kFloat);
  }
  if (live != nullptr) {
    MatrixProduct rest = call.product();
    rest.input = out.t();
    rest.beta = 1;
    rest.activation = Activation::kNone;
    tile::Problem tiled = rest.problem(rest.input);
    tiled.live = live;
    tiled.only_adds = true;
    run_tile_kernel(kSpikeMm, "tile", tiled, gpu);
  }
  activate(p.activation, out);
}

Tensor multiply(const Tensor& spikes, const Tensor& weight, const std::optional<Tensor>& bias,
                const std::optional<Tensor>& terms, int64_t version, std::string_view activation,
                KernelName path) {
  const SpikeCall call(spikes, weight, bias, activation);
  const c10::cuda::CUDAGuard guard(weight.device());
  spike::Problem p = call.problem();
  const bool has_terms = terms && version == kTermsVersion && terms->sizes() == terms_shape(p) &&
                         terms->scalar_type() == at::kBFloat16 &&
                         terms->device() == weight.device();
  const spike::Kernel kernel =
      path ? parse_spike_kernel(*path)
           : spike::choose(p, {stacks(p) && !allows_tf32(), has_terms}).kernel;
  Tensor out = empty_with_width(spikes, weight.size(1), weight);
  if (out.numel() == 0) return out;

  const Gpu gpu = current_gpu();
  if (kernel == spike::Kernel::kEvents) {
    p.out = out.mutable_data_ptr();
    spike::run_events(p, gpu, current_stream());
  } else if (kernel == spike::Kernel::kTensor && stacks(p)) {
    multiply_terms(call, has_terms ? *terms : stack_weights(p, weight), leading_as_rows(out), gpu);
  } else if (kernel == spike::Kernel::kTile && p.dtype != DType::kFloat64) {
    const MatrixProduct product = call.product();
    tile::Problem tiled = product.problem(leading_as_rows(out).t());
    tiled.scans = true;
    run_tile_kernel(kSpikeMm, "tile", tiled, gpu);
  } else {
    call.product().multiply_with_aten(leading_as_rows(out).t());
  }
  return out;
}

}  // namespace

TORCH_LIBRARY_IMPL(spmm, CUDA, m) {
  m.impl("_spike_mm", TORCH_FN(multiply));
  m.impl("_spike_terms", TORCH_FN(make_terms));
}

}  // namespace spmm::ops::on_cuda
