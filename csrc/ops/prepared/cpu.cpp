// The CPU side of prepared matrices.
#include "kernels/cpu/csr.h"
#include "ops/common/host_memory.h"
#include "ops/prepared/call.h"

namespace spmm::ops {

Tensor PreparedCall::multiply_csr_on_cpu(KernelName kernel) {
  const csr::Problem& p = csr_.problem();
  if (cpu::takes_dots(p) || cpu::takes_panels(p)) {
    Tensor out = csr_.write_to(b_.new_empty(output_shape()));
    run_on_cpu(kPrepared, p, kernel);
    return activate(p.activation, std::move(out));
  }
  const Tensor product = multiply_on_cpu(csr_arguments(), kernel);
  return activate(p.activation, args_.linear ? product.t().contiguous() : product)
      .view(output_shape());
}

namespace on_cpu {
namespace {

void expand(const prepared::Layout& layout, const prepared::Product& product,
            const prepared::Slab& slab) {
  const csr::Problem& p = product.problem;
  advise_huge_pages(slab.data, slab.rows * p.inner * element_bytes(p.dtype));
  if (&layout != &prepared::kCsr) return layout.expand_on_cpu(product, slab);
  raise_any_fault(kPrepared, cpu::expand(p, slab.first_row, slab.rows, slab.data));
}

// The name of an instruction set forces the path "csr" with it.
Tensor multiply(const PreparedArguments& arguments, KernelName forced) {
  PreparedCall call(arguments, {});
  const bool is_kernel = forced && std::ranges::count(cpu::kKernelNames, *forced) > 0;
  if (call.choose(is_kernel ? "csr" : forced).path->name == "dense") {
    return call.multiply_dense(expand);
  }
  return call.multiply_csr_on_cpu(is_kernel ? forced : std::nullopt);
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

}  // namespace on_cpu
}  // namespace spmm::ops
