// The CPU side of prepared matrices.
#include "kernels/prepared/panel/view.h"
#include "ops/prepared/call.h"

namespace spmm::ops::on_cpu {
namespace {

Tensor multiply(const PreparedArguments& arguments, KernelName forced) {
  const PreparedCall call(arguments, {});
  const bool is_dense = call.choose(forced).held->layout == &prepared::kDense;
  return is_dense ? call.multiply_dense() : call.multiply_csr_on_cpu();
}

PanelParts pack_panel(const Tensor& crow, const Tensor& col, const Tensor& values, int64_t columns,
                      int64_t capacity, at::IntArrayRef gpu) {
  validate_indices(kPrepared, crow, col, columns);
  return pack_panel_with(crow, col, values, columns, capacity, gpu, prepared::pack_panel_on_cpu);
}

}  // namespace

TORCH_LIBRARY_IMPL(spmm, CPU, m) {
  m.impl("_prepared_product", TORCH_FN(run_prepared<multiply>));
  m.impl("_pack_panel", TORCH_FN(pack_panel));
}

}  // namespace spmm::ops::on_cpu
