// The CUDA side of prepared matrices.
#include <c10/cuda/CUDAGuard.h>

#include "kernels/prepared/launch.h"
#include "ops/common/captures.h"
#include "ops/common/on_cuda.h"
#include "ops/prepared/call.h"

namespace spmm::ops::on_cuda {
namespace {

void expand(const prepared::Layout& layout, const prepared::Product& product,
            const prepared::Slab& slab) {
  layout.expand(product, slab, {current_stream(), nullptr});
}

void run_path(const prepared::Path& path, const prepared::Product& product, KernelName forced) {
  c10::SmallVector<at::DataPtr, 2> scratch;
  const prepared::Launch launch{current_stream(), [&](int64_t bytes) {
                                  return scratch.emplace_back(allocate_on_cuda(bytes)).get();
                                }};
  choose_or_raise(kPrepared, forced, [&] { path.run(product, launch); });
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

Tensor multiply(const PreparedArguments& arguments, KernelName forced) {
  const Tensor& b = arguments.b;
  const c10::cuda::OptionalCUDAGuard guard(b.is_cuda() ? std::optional(b.device()) : std::nullopt);
  const prepared::Device device{current_gpu(), tile::loaded_generation(), allows_tf32()};
  PreparedCall call(arguments, device);
  if (call.csr().output_is_empty()) return empty_like_on_cuda(call.output_shape(), b);
  if (is_capturing()) note_captured(arguments.tensors);
  const prepared::Choice choice = call.choose(forced);
  if (choice.path->run == nullptr) return call.multiply_dense(expand);

  Tensor out = call.csr().write_to(empty_like_on_cuda(call.output_shape(), b));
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

}  // namespace

TORCH_LIBRARY_IMPL(spmm, CUDA, m) {
  m.impl("_prepared_product", TORCH_FN(run_prepared<multiply>));
  m.impl("_prepared_rows", TORCH_FN(dense_rows));
}

}  // namespace spmm::ops::on_cuda
