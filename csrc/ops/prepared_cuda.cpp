// The CUDA side of prepared matrices.
#include <c10/cuda/CUDAGuard.h>
#include <torch/library.h>

#include "kernels/csr/shapes.h"
#include "kernels/prepared/tiles.h"
#include "ops/on_cuda.h"
#include "ops/prepared_call.h"

namespace spmm::ops {
namespace {

csr::PanelLayout panel_layout(const Tensor& table, const Tensor& steps) {
  return {nullptr, table.data_ptr<int>(), steps.data_ptr()};
}

Tensor multiply(const Tensor& crow, const Tensor& col, const Tensor& values, at::TensorList packed,
                at::IntArrayRef plan, const Tensor& b, const std::optional<Tensor>& input,
                double beta, double alpha, std::string_view reduce, std::string_view activation,
                bool linear, KernelName forced) {
  const c10::cuda::OptionalCUDAGuard guard(b.is_cuda() ? std::optional(b.device()) : std::nullopt);
  const Gpu gpu = current_gpu();
  const PreparedArguments arguments{crow,   col,    values, packed, plan,  b,
                                    reduce, linear, input,  beta,   alpha, activation};
  PreparedCall call(arguments, gpu, tile::loaded_generation());
  if (call.csr().output_is_empty()) return empty_like_on_cuda(call.output_shape(), b);
  const prepared::Path path = call.choose(forced);
  if (path == prepared::Path::kDense) return call.multiply_dense();

  Tensor out = call.csr().write_to(empty_like_on_cuda(call.output_shape(), b));
  const csr::Problem& p = call.csr().problem();
  if (path == prepared::Path::kTiles) {
    const prepared::Tiles tiles{packed[kTileStarts].const_data_ptr<int32_t>(),
                                static_cast<const uint32_t*>(packed[kTileEntries].const_data_ptr()),
                                packed[kTileEntries].numel() / 4};
    prepared::run_tiles(p, tiles, current_stream());
  } else if (path == prepared::Path::kTwoOfFour) {
    prepared::run_two_of_four(
        p, {packed[kTwoOfFourValues].const_data_ptr(), packed[kTwoOfFourPlaces].const_data_ptr()},
        current_stream());
  } else if (path == prepared::Path::kBlocks || path == prepared::Path::kSplit) {
    run_tile_kernel(kPrepared, forced, call.tile_problem(path), gpu);
  } else if (path == prepared::Path::kPanel) {
    const csr::PanelLayout layout = panel_layout(packed[kPanelTable], packed[kPanelSteps]);
    run_with_scratch(p, csr::prepacked_panel(p, gpu, *call.layouts().panel), gpu, &layout);
  } else {
    run_with_scratch(
        p, choose_or_raise(kPrepared, std::nullopt, [&] { return csr::choose(p, gpu); }), gpu);
  }
  return out;
}

std::tuple<Tensor, Tensor, int64_t, int64_t> pack_panel(const Tensor& crow, const Tensor& col,
                                                        const Tensor& values, int64_t columns,
                                                        int64_t capacity) {
  const CsrCall call({kPrepared, crow, col, values, values.new_empty({}).expand({columns})});
  const csr::Problem& p = call.problem();
  TORCH_CHECK(p.batch == 1 && capacity >= 0, kPrepared, ": expected one matrix and a capacity");
  const c10::cuda::CUDAGuard guard(values.device());
  std::optional<csr::PanelShape> shape = csr::panel_phases_for(p, current_gpu());
  if (!shape || p.nnz == 0 || !csr::fits_32_bits(p))
    return {crow.new_empty({0}, at::kInt), crow.new_empty({0}, at::kInt), 0, 0};

  shape->capacity = std::min(capacity, csr::kMaxPanelCapacity);
  const int64_t slices = ceil_div(p.rows, csr::kSliceRows);
  const Tensor table = crow.new_zeros({slices, shape->table_words()}, at::kInt);
  const Tensor steps =
      crow.new_zeros({slices, shape->stored_steps(), csr::panel_step_bytes(p.dtype) / 4}, at::kInt);
  csr::launch_panel_pack(p, *shape, panel_layout(table, steps), current_stream());
  return {table, steps, shape->phase_rows, shape->window};
}

}  // namespace

TORCH_LIBRARY_IMPL(spmm, CUDA, m) {
  m.impl("_prepared_mm", TORCH_FN(multiply));
  m.impl("_pack_panel", TORCH_FN(pack_panel));
}

}  // namespace spmm::ops
