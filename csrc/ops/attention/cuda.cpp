// The CUDA side of scores and attention.
#include <c10/cuda/CUDAGuard.h>

#include "kernels/attention/run.h"
#include "ops/attention/call.h"
#include "ops/common/on_cuda.h"

namespace spmm::ops::on_cuda {
namespace {

void run(const char* /*op*/, const attention::Problem& problem, at::Device device) {
  const c10::cuda::CUDAGuard guard(device);
  const auto launch = problem.width == 0 ? attention::run_sddmm : attention::run_attention;
  launch(problem, current_gpu(), ScratchContext());
}

}  // namespace

TORCH_LIBRARY_IMPL(spmm, CUDA, m) { register_attention<run>(m); }

}  // namespace spmm::ops::on_cuda
