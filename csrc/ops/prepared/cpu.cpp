// The CPU side of prepared matrices.
#include "ops/prepared/call.h"

namespace spmm::ops::on_cpu {
namespace {

void expand(const prepared::Layout& layout, const prepared::Product& product,
            const prepared::Slab& slab) {
  layout.expand_on_cpu(product, slab);
}

Tensor multiply(const PreparedArguments& arguments, KernelName forced) {
  const PreparedCall call(arguments, {});
  const bool is_dense = call.choose(forced).path->name == "dense";
  return is_dense ? call.multiply_dense(expand) : call.multiply_csr_on_cpu();
}

Tensor dense_rows(at::TensorList tensors, at::IntArrayRef plan, int64_t rows, int64_t columns,
                  int64_t first, int64_t count) {
  return expand_rows(tensors, plan, rows, columns, first, count, expand);
}

}  // namespace

TORCH_LIBRARY_IMPL(spmm, CPU, m) {
  m.impl("_prepared_product", TORCH_FN(run_prepared<multiply>));
  m.impl("_prepared_rows", TORCH_FN(dense_rows));
}

}  // namespace spmm::ops::on_cpu
