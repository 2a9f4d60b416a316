// The CUDA side of prepared matrices.
#include <c10/cuda/CUDAGuard.h>

#include "kernels/prepared/launch.h"
#include "ops/common/on_cuda.h"
#include "ops/prepared/call.h"

namespace spmm::ops::on_cuda {
namespace {

Tensor multiply(const PreparedArguments& arguments, KernelName forced) {
  const Tensor& b = arguments.b;
  const c10::cuda::OptionalCUDAGuard guard(b.is_cuda() ? std::optional(b.device()) : std::nullopt);
  PreparedCall call(arguments, {current_gpu(), tile::loaded_generation(), allows_tf32()});
  if (call.csr().output_is_empty()) return empty_like_on_cuda(call.output_shape(), b);
  const prepared::Choice choice = call.choose(forced);
  if (choice.path->run == nullptr) return call.multiply_dense();

  Tensor out = call.csr().write_to(empty_like_on_cuda(call.output_shape(), b));
  c10::SmallVector<at::DataPtr, 2> scratch;
  const prepared::Launch launch{current_stream(), [&](int64_t bytes) {
                                  return scratch.emplace_back(allocate_on_cuda(bytes)).get();
                                }};
  choose_or_raise(kPrepared, forced, [&] { choice.path->run(call.product(*choice.held), launch); });
  return out;
}

PanelParts pack_panel(const Tensor& crow, const Tensor& col, const Tensor& values, int64_t columns,
                      int64_t capacity, at::IntArrayRef gpu) {
  const c10::cuda::CUDAGuard guard(values.device());
  return pack_panel_with(
      crow, col, values, columns, capacity, gpu,
      [](const csr::Problem& p, const csr::PanelShape& shape, int32_t* table, void* steps) {
        csr::launch_panel_pack(p, shape, {nullptr, table, steps}, current_stream());
      });
}

}  // namespace

TORCH_LIBRARY_IMPL(spmm, CUDA, m) {
  m.impl("_prepared_product", TORCH_FN(run_prepared<multiply>));
  m.impl("_pack_panel", TORCH_FN(pack_panel));
}

}  // namespace spmm::ops::on_cuda
