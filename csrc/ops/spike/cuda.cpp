// The CUDA side of a product of spikes.
#include <ATen/ops/addmm.h>
#include <ATen/ops/mm.h>
#include <c10/cuda/CUDAGuard.h>

#include "kernels/fused/run.h"
#include "kernels/spike/kernels.h"
#include "ops/common/captures.h"
#include "ops/common/on_cuda.h"
#include "ops/spike/call.h"

namespace spmm::ops::on_cuda {
namespace {

// Calls `body(part, its_result)` for slabs of so many lines along a dimension of the result.
template <typename Body>
void in_slabs(const SpikeCall& call, const Tensor& out, int64_t dim, int64_t lines,
              const Body& body) {
  if (lines >= out.size(dim)) return body(call, out);
  for (int64_t first = 0; first < out.size(dim); first += lines) {
    body(dim == 0 ? call.of_rows(first, lines) : call.of_columns(first, lines),
         out.slice(dim, first, first + lines));
  }
}

void multiply_by_cublas(const SpikeCall& call, const Tensor& stacked, Tensor out) {
  const spike::Problem& p = call.problem();
  const Tensor terms = stacked.new_empty({stacked.size(1), round_up(p.width, 8)});
  spike::stack_weights(p, terms.mutable_data_ptr(), terms.size(1), current_stream());
  for (int64_t begin = 0, end = 0; begin < terms.size(0); begin = end) {
    end = spike::slice_end(p.inner, begin);
    const Tensor left = stacked.slice(1, begin, end);
    const Tensor right = terms.slice(0, begin, end).narrow(1, 0, p.width);
    begin == 0 ? at::mm_out(out, left, right, at::kFloat)
               : at::addmm_out(out, out, left, right, at::kFloat);
  }
}

// Spikes and small counts go through the weights' terms; the tile kernel adds the parts with graded
// values.
void multiply_terms(const SpikeCall& call, const Tensor& out, const Gpu& gpu) {
  spike::Problem p = call.problem();
  const at::DataPtr words = allocate_on_cuda(tile::live_bytes(p.inner, p.batch));
  auto* live = call.is_binary() ? nullptr : static_cast<uint32_t*>(words.get());
  if (const auto choice = spike::fused_choice(p, gpu, tile::loaded_generation())) {
    const fused::Problem f = spike::fused_problem(p);
    const at::DataPtr spikes = allocate_on_cuda(f.x_bytes());
    const at::DataPtr sums = allocate_on_cuda(choice->sums_bytes(f));
    p.out = out.mutable_data_ptr();
    spike::stack_spikes(p, true, spikes.get(), live, current_stream());
    fused::run(f, *choice, spikes.get(), static_cast<float*>(sums.get()), current_stream());
    spike::add_slices(p, static_cast<float*>(sums.get()), choice->slices, current_stream());
  } else {
    const Tensor stacked = out.new_empty({p.batch, spike::stacked_inner(p.inner)}, at::kBFloat16);
    spike::stack_spikes(p, false, stacked.mutable_data_ptr(), live, current_stream());
    in_slabs(call, out, 1, spike::slab_columns(p), [&](const SpikeCall& part, const Tensor& to) {
      multiply_by_cublas(part, stacked, to);
    });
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

void multiply_by_tiles(const SpikeCall& call, const Tensor& out, const Gpu& gpu) {
  const MatrixProduct product = call.product();
  tile::Problem tiled = product.problem(out.t());
  tiled.scans = true;
  run_tile_kernel(kSpikeMm, "tile", tiled, gpu);
}

Tensor multiply(const Tensor& spikes, const Tensor& weight, const std::optional<Tensor>& bias,
                std::string_view activation, KernelName path) {
  const SpikeCall call(spikes, weight, bias, activation);
  const c10::cuda::CUDAGuard guard(weight.device());
  spike::Problem p = call.problem();
  const Gpu gpu = current_gpu();
  const int generation = tile::loaded_generation();
  const spike::Kernel kernel =
      path ? parse_spike_kernel(*path) : spike::choose(p, gpu, generation, allows_tf32()).kernel;
  Tensor out = empty_with_width(spikes, weight.size(1), weight);
  if (out.numel() == 0) return out;
  if (kernel == spike::Kernel::kEvents) {
    const Tensor by_rows = spike::copies_for_events(p) ? weight.contiguous() : Tensor();
    if (by_rows.defined()) p.weight = {by_rows.const_data_ptr(), 0, p.width, 1};
    p.out = out.mutable_data_ptr();
    spike::run_events(p, gpu, current_stream());
    return out;
  }

  const bool stacks = kernel == spike::Kernel::kTensor && spike::can_stack(p, generation);
  const int64_t row_bytes = stacks               ? 2 * spike::stacked_inner(p.inner)
                            : p.spikes_are_bytes ? int64_t{p.inner} * element_bytes(p.dtype)
                                                 : 0;
  const int64_t rows = row_bytes == 0 ? p.batch : spike::slab_rows(p, row_bytes);
  in_slabs(call, leading_as_rows(out), 0, rows, [&](const SpikeCall& part, const Tensor& to) {
    if (stacks) return multiply_terms(part, to, gpu);
    if (kernel == spike::Kernel::kTile && p.dtype != DType::kFloat64) {
      return multiply_by_tiles(part, to, gpu);
    }
    MatrixProduct product = part.product();
    if (spike::copies_for_dense(p, allows_tf32())) product.w = product.w.contiguous();
    product.multiply_with_aten(to.t());
  });
  return out;
}

Tensor multiply_sparse(const Tensor& spikes, const Tensor& crow, const Tensor& col,
                       const Tensor& values, int64_t columns, const std::optional<Tensor>& bias,
                       std::string_view activation, KernelName path) {
  const SparseSpikeCall sparse(spikes, {crow, col, values}, columns, bias, activation);
  const c10::cuda::CUDAGuard guard(values.device());
  const spike::Problem& whole = sparse.call().problem();
  const spike::Kernel kernel =
      path ? parse_spike_kernel(*path) : spike::choose_for_sparse(whole).kernel;
  Tensor out = empty_with_width(spikes, columns, values);
  if (out.numel() == 0) return out;
  if (checks_invariants()) sparse.validate();
  if (is_capturing()) note_captured({crow, col, values});
  if (kernel != spike::Kernel::kEvents) {
    sparse.multiply_all(leading_as_rows(out));
    return out;
  }
  const int64_t rows = even_slab(whole.batch, spike::scatter_row_bytes(whole), 1);
  in_slabs(sparse.call(), leading_as_rows(out), 0, rows,
           [&](const SpikeCall& part, const Tensor& to) {
             spike::Problem p = part.problem();
             p.out = to.mutable_data_ptr();
             spike::run_scatter(p, sparse.weight(), current_gpu(), ScratchContext());
           });
  return out;
}

}  // namespace

TORCH_LIBRARY_IMPL(spmm, CUDA, m) {
  m.impl("_spike_product", TORCH_FN(multiply));
  m.impl("_spike_sparse_product", TORCH_FN(multiply_sparse));
}

}  // namespace spmm::ops::on_cuda
