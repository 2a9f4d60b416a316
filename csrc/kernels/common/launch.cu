// Finds out, once for each device, which of the library's compiled targets was loaded on it.
#include <array>
#include <atomic>

#include "kernels/common/launch.cuh"

namespace spmm {
namespace {

// Built for the same targets as every other kernel, so its PTX version is theirs. Its launch bound
// tells the host whether the target was sm_90a.
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
__launch_bounds__(64)
#else
__launch_bounds__(32)
#endif
    __global__ void version_probe() {
}

LoadedCode probe() {
  cudaFuncAttributes attributes{};
  check_cuda(cudaFuncGetAttributes(&attributes, version_probe),
             "loading kernels for this GPU (was it in TORCH_CUDA_ARCH_LIST at build time?)");
  return {attributes.ptxVersion, attributes.maxThreadsPerBlock == 64};
}

}  // namespace

LoadedCode loaded_code() {
  static std::array<std::atomic<int>, kMaxDevices> known;  // 0 until asked; the low bit is is_sm90a
  std::atomic<int>& code = known.at(current_device());
  if (code == 0) {
    const LoadedCode found = probe();
    code = 2 * found.ptx_version + found.is_sm90a;
  }
  return {code / 2, code % 2 == 1};
}

}  // namespace spmm
