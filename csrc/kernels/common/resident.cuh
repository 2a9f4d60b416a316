// Launches of kernels whose blocks must all be on the chip together.
#pragma once

#include <cuda.h>

#include "kernels/common/launch.cuh"

namespace spmm {

// A green context has only some of the card's multiprocessors. Under MPS and MIG, the card itself
// reports only those that the process may use.
inline int64_t usable_multiprocessors(const Gpu& gpu, cudaStream_t stream) {
  static auto* const context_of =
      driver_function<decltype(cuStreamGetGreenCtx)>("cuStreamGetGreenCtx", 12040);
  static auto* const share_of =
      driver_function<decltype(cuGreenCtxGetDevResource)>("cuGreenCtxGetDevResource", 12040);
  CUgreenCtx green = nullptr;
  CUdevResource share{};
  const bool is_green = context_of != nullptr && context_of(stream, &green) == CUDA_SUCCESS &&
                        green != nullptr &&
                        share_of(green, &share, CU_DEV_RESOURCE_TYPE_SM) == CUDA_SUCCESS;
  return is_green ? share.sm.smCount : gpu.multiprocessors;
}

// The most blocks that `launch_resident` can start.
template <typename Kernel>
int64_t resident_blocks(Kernel* kernel, int threads, const Gpu& gpu, cudaStream_t stream) {
  int per_multiprocessor = 0;
  check_cuda(cudaOccupancyMaxActiveBlocksPerMultiprocessor(&per_multiprocessor, kernel, threads, 0),
             "sizing a persistent kernel");
  return per_multiprocessor * usable_multiprocessors(gpu, stream);
}

// Launches a kernel whose blocks wait for each other: all are on the chip together, and start after
// the kernel before has ended.
template <typename... Parameters, typename... Arguments>
void launch_resident(const char* name, void (*kernel)(Parameters...), const LaunchShape& shape,
                     cudaStream_t stream, const Arguments&... arguments) {
  cudaLaunchAttribute together{};
  together.id = cudaLaunchAttributeCooperative;
  together.val.cooperative = 1;
  const cudaLaunchConfig_t config = launch_config(shape, stream, &together, 1);
  check_cuda(cudaLaunchKernelEx(&config, kernel, arguments...), name);
}

}  // namespace spmm
