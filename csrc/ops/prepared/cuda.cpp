// The CUDA side of prepared matrices.
#include <c10/cuda/CUDAGuard.h>

#include "kernels/common/transpose.h"
#include "kernels/csr/shapes.h"
#include "kernels/prepared/launch.h"
#include "ops/common/captures.h"
#include "ops/common/on_cuda.h"
#include "ops/prepared/general.h"

namespace spmm::ops::on_cuda {
namespace {

void expand(const prepared::Layout& layout, const prepared::Product& product,
            const prepared::Slab& slab) {
  layout.expand(product, slab, {ScratchContext()});
}

void run_path(const prepared::Path& path, const prepared::Product& product, KernelName forced) {
  choose_or_raise(kPrepared, forced, [&] { path.run(product, {ScratchContext()}); });
}

// The part of a product that some rows of the matrix give.
csr::Problem of_rows(csr::Problem p, int64_t first, int64_t count) {
  const int64_t bytes = first * element_bytes(p.dtype);
  p.rows = count;
  p.out = static_cast<char*>(p.out) + bytes * p.out_row_stride;
  if (p.input.data != nullptr) {
    p.input.data = static_cast<const char*>(p.input.data) + bytes * p.input.row_stride;
  }
  return p;
}

// Whether storing a large column-major result element by element would outweigh the product. The
// panel kernel has a lane to a row, and so stores such a result well.
bool transposes_afterwards(const csr::Problem& p, const Gpu& gpu) {
  return p.rows * p.width >= 1 << 20 &&
         csr::scattering_clocks(p, gpu) > 1.5 * csr::staged_clocks(p, gpu) &&
         !csr::takes_panel(p, gpu);
}

// The name of a CSR kernel forces the path "csr" with it.
Tensor multiply(const PreparedArguments& arguments, KernelName forced) {
  const Tensor& b = arguments.b;
  const c10::cuda::OptionalCUDAGuard guard(b.is_cuda() ? std::optional(b.device()) : std::nullopt);
  const prepared::Device device{current_gpu(), tile::loaded_generation(), allows_tf32()};
  PreparedCall call(arguments, device);
  if (call.csr().output_is_empty()) return empty_like_on_cuda(call.output_shape(), b);
  if (is_capturing()) note_captured(arguments.tensors);
  const bool is_kernel = forced && std::ranges::count(csr::kKernelNames, *forced) > 0;
  const prepared::Choice choice = call.choose(is_kernel ? "csr" : forced);
  if (choice.path->run == nullptr) return call.multiply_dense(expand);

  Tensor out = call.csr().write_to(output_on_cuda(arguments.extras, call.output_shape(), b));
  if (is_kernel) {
    const auto kernel = parse_name<csr::Kernel>(kPrepared, "path", *forced, csr::kKernelNames);
    TORCH_CHECK(kernel != csr::Kernel::kCusparse, kPrepared, ": there is no path 'cusparse'");
    run_csr_kernel(kPrepared, forced, call.csr().problem(), {.kernel = kernel});
    return out;
  }
  if (choice.path->name == "csr" && transposes_afterwards(call.csr().problem(), *device.gpu)) {
    csr::Problem& p = call.csr().problem();
    const Tensor by_rows = call.csr().write_to(empty_like_on_cuda({p.rows, p.width}, b));
    p.out_row_stride = p.width;
    p.out_col_stride = 1;
    run_path(*choice.path, call.product(*choice.held), forced);
    transpose({by_rows.const_data_ptr(), out.mutable_data_ptr(), p.dtype, p.rows, p.width},
              current_stream());
    return out;
  }
  if (!choice.expands) {
    run_path(*choice.path, call.product(*choice.held), forced);
    return out;
  }
  call.for_slabs(expand, [&](const Tensor& slab, int64_t first) {
    const csr::Problem part = of_rows(call.csr().problem(), first, slab.size(0));
    run_path(*choice.path, {part, {.parts = {slab.const_data_ptr()}}, device}, forced);
  });
  return out;
}

Tensor dense_rows(at::TensorList tensors, at::IntArrayRef plan, int64_t rows, int64_t columns,
                  int64_t first, int64_t count) {
  const c10::cuda::CUDAGuard guard(tensors.back().device());
  return expand_rows(tensors, plan, rows, columns, first, count, expand);
}

Tensor vote(const Tensor& crow, const Tensor& col, const Tensor& kept, const Tensor& labels,
            int64_t round) {
  const c10::cuda::CUDAGuard guard(crow.device());
  return vote_with(crow, col, kept, labels, round, [](const prepared::Voting& voting) {
    prepared::launch_voting(voting, {ScratchContext()});
  });
}

}  // namespace

TORCH_LIBRARY_IMPL(spmm, CUDA, m) {
  m.impl("_prepared_product", TORCH_FN(run_prepared<multiply>));
  m.impl("_prepared_rows", TORCH_FN(dense_rows));
  using General = BothForms<run_prepared_general<multiply>>;
  m.impl("_prepared_general", TORCH_FN(General::plain));
  m.impl("_prepared_general_into", TORCH_FN(General::into));
  m.impl("_vote", TORCH_FN(vote));
}

}  // namespace spmm::ops::on_cuda
