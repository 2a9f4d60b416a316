// The CUDA side of scores and attention.
#include <c10/cuda/CUDAGuard.h>

#include "kernels/attention/run.h"
#include "kernels/common/repack.h"
#include "ops/attention/call.h"
#include "ops/common/arguments.h"
#include "ops/common/on_cuda.h"

namespace spmm::ops::on_cuda {
namespace {

void run(const char* /*op*/, const attention::Problem& problem, at::Device device) {
  const c10::cuda::CUDAGuard guard(device);
  const auto launch = problem.width == 0 ? attention::run_sddmm : attention::run_attention;
  launch(problem, current_gpu(), ScratchContext());
}

Tensor arranged(const Tensor& operand) {
  const c10::cuda::CUDAGuard guard(operand.device());
  const DType dtype = parse_dtype(kAttention, "an operand", operand);
  at::DimVector shape(operand.sizes());
  shape.back() = repacked_pitch(shape.back(), dtype);
  Tensor copy = empty_like_on_cuda(shape, operand);
  if (copy.numel() == 0) return copy;
  const Tensor lines = leading_as_rows(operand);
  repack({lines.const_data_ptr(), 0, lines.stride(0), lines.stride(1)}, dtype, 1, lines.size(0),
         lines.size(1), copy.mutable_data_ptr(), current_stream());
  return copy;
}

constexpr AttentionKernels kKernels{run, arranged};

}  // namespace

TORCH_LIBRARY_IMPL(spmm, CUDA, m) { register_attention<kKernels>(m); }

}  // namespace spmm::ops::on_cuda
