// The CUDA side of the conversions, and of the BSR product.
#include <c10/cuda/CUDAGuard.h>

#include "kernels/layouts/run.h"
#include "ops/common/captures.h"
#include "ops/common/on_cuda.h"
#include "ops/layouts/edges.h"

namespace spmm::ops::on_cuda {
namespace {

struct Runner {
  template <typename Job>
  static void run(const JobCall<Job>& call) {
    const c10::cuda::CUDAGuard guard(call.results.front().device());
    if (std::is_same_v<Job, layouts::TransposedValues> && is_capturing()) {
      note_captured(call.operands);
    }
    layouts::launch_job(call.job, call.items, current_stream());
  }

  static void sort_edges(Tensor& row, Tensor& order, int rows) {
    const c10::cuda::CUDAGuard guard(row.device());
    const Tensor listed_row = std::exchange(row, empty_like_on_cuda(row.sizes(), row));
    const Tensor listed_order = std::exchange(order, empty_like_on_cuda(row.sizes(), row));
    const auto words = [](const Tensor& x) { return static_cast<uint32_t*>(x.mutable_data_ptr()); };
    layouts::sort_edges({words(listed_row), words(listed_order)}, {words(row), words(order)},
                        static_cast<int>(row.size(0)), rows, ScratchContext());
  }
};

Tensor aligned_copy(const Tensor& tensor) { return tensor.clone(at::MemoryFormat::Contiguous); }

// Gives an undefined tensor where the BSR kernel does not take the product.
Tensor on_tensor_cores(const CsrArguments& given) {
  const Tensor& values = given.values;
  check_blocks(given.crow, given.col, values, inner_size(given.b));
  if (given.crow.dim() > 1 || values.scalar_type() != given.b.scalar_type()) return {};
  check_device(kLayouts, {"b", given.b}, {"a", values});
  const c10::cuda::CUDAGuard guard(values.device());
  const int64_t block_rows = given.crow.size(0) - 1;
  const auto describe = [&](const Tensor& b) {
    return CsrCall({given.op, b, b, b, b, given.reduce, given.input, given.beta, given.alpha,
                    MatrixSizes{block_rows * values.size(1), values.numel()}, given.extras});
  };
  CsrCall call = describe(given.b);
  const csr::Problem& p = call.problem();
  const int strip_rows =
      layouts::strip_rows(p, values.size(1), values.size(2), tile::loaded_generation());
  if (strip_rows == 0) return {};
  if (!has_vector_rows(p.b, p.width, p.dtype)) call = describe(aligned_copy(given.b));
  Tensor out = call.write_to(empty_like_on_cuda(call.output_shape(), given.b));
  if (call.output_is_empty()) return out;

  const Tensor crow = given.crow.contiguous();
  const Tensor col = given.col.contiguous();
  const Tensor blocks = is_aligned(values) ? values : aligned_copy(values);
  const layouts::Bsr matrix{{indices_of(crow), block_rows, col.size(0)},
                            indices_of(col),
                            blocks.const_data_ptr(),
                            values.size(1),
                            values.size(2)};
  layouts::launch_bsr(p, matrix, strip_rows, current_stream());
  return out;
}

template <typename... Arguments>
Tensor multiply_blocks(Arguments... arguments) {
  Tensor result = run_general<on_tensor_cores>(Tensor(), arguments...);
  return result.defined() ? result : multiply_blocks_as_csr(arguments...);
}

// Its arguments are deduced from the operators' signature.
constexpr GeneralProduct* kMultiplyBlocks = multiply_blocks;

}  // namespace

TORCH_LIBRARY_IMPL(spmm, CUDA, m) {
  register_jobs<Runner>(m);
  register_edge_jobs<Runner>(m);
  m.impl("_bsr_product", kMultiplyBlocks);
}

}  // namespace spmm::ops::on_cuda
