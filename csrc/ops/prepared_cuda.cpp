// The CUDA side of prepared matrices.
#include <c10/cuda/CUDAGuard.h>
#include <torch/library.h>

#include "kernels/csr/shapes.h"
#include "kernels/prepared/tiles.h"
#include "ops/on_cuda.h"
#include "ops/prepared_call.h"

namespace spmm::ops {
namespace {

csr::PanelLayout panel_layout(const Tensor& steps, const Tensor& entries) {
  return {nullptr, steps.data_ptr<int>(), entries.data_ptr()};
}

Tensor multiply(const Tensor& crow, const Tensor& col, const Tensor& values, at::TensorList packed,
                at::IntArrayRef plan, const Tensor& b, const std::optional<Tensor>& input,
                double beta, double alpha, std::string_view reduce, std::string_view activation,
                bool linear, KernelName forced) {
  const c10::cuda::OptionalCUDAGuard guard(b.is_cuda() ? std::optional(b.device()) : std::nullopt);
  const Gpu gpu = current_gpu();
  const PreparedArguments arguments{crow,   col,    values, packed, plan,  b,
                                    reduce, linear, input,  beta,   alpha, activation};
  PreparedCall call(arguments, gpu);
  call.layouts().tiles = call.layouts().tiles && prepared::tiles_can_run();
  if (call.csr().output_is_empty()) return empty_like_on_cuda(call.output_shape(), b);
  const prepared::Path path = call.choose(forced);
  if (path == prepared::Path::kDense) return call.multiply_dense();

  Tensor out = call.csr().write_to(empty_like_on_cuda(call.output_shape(), b));
  const csr::Problem& p = call.csr().problem();
  if (path == prepared::Path::kTiles) {
    const prepared::Tiles tiles{packed[kTileStarts].const_data_ptr<int32_t>(),
                                static_cast<const uint32_t*>(packed[kTileEntries].const_data_ptr()),
                                packed[kTileEntries].numel() / 4};
    prepared::run_tiles(p, tiles, c10::cuda::getCurrentCUDAStream());
  } else if (path == prepared::Path::kPanel) {
    const csr::PanelLayout layout = panel_layout(packed[kPanelSteps], packed[kPanelEntries]);
    run_with_scratch(p, csr::prepacked_panel(p, gpu, *call.layouts().panel), gpu, &layout);
  } else {
    run_with_scratch(
        p, choose_or_raise(kPrepared, std::nullopt, [&] { return csr::choose(p, gpu); }), gpu);
  }
  return out;
}

std::tuple<Tensor, Tensor, int64_t> pack_panel(const Tensor& crow, const Tensor& col,
                                               const Tensor& values, int64_t columns,
                                               int64_t capacity) {
  const CsrCall call({kPrepared, crow, col, values, values.new_empty({}).expand({columns})});
  const csr::Problem& p = call.problem();
  TORCH_CHECK(p.batch == 1 && capacity >= 0, kPrepared, ": expected one matrix and a capacity");
  const c10::cuda::CUDAGuard guard(values.device());
  std::optional<csr::PanelShape> shape = csr::panel_phases_for(p, current_gpu());
  if (!shape || p.nnz == 0 || !csr::fits_32_bits(p))
    return {crow.new_empty({0}, at::kInt), crow.new_empty({0}, at::kInt), 0};

  shape->capacity = std::min(capacity, csr::kMaxPanelCapacity);
  const int64_t slices = ceil_div(p.rows, 32);
  const Tensor steps = crow.new_zeros({slices, shape->phases}, at::kInt);
  const Tensor entries = crow.new_zeros(
      {slices, shape->capacity + csr::kPanelLookahead, int64_t{16} * accumulator_bytes(p.dtype)},
      at::kInt);
  csr::launch_panel_pack(p, *shape, panel_layout(steps, entries),
                         c10::cuda::getCurrentCUDAStream());
  return {steps, entries, shape->phase_rows};
}

}  // namespace

TORCH_LIBRARY_IMPL(spmm, CUDA, m) {
  m.impl("_prepared_mm", TORCH_FN(multiply));
  m.impl("_pack_panel", TORCH_FN(pack_panel));
}

}  // namespace spmm::ops
