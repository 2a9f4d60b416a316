#include <array>
#include <atomic>

#include "kernels/common/launch.cuh"

namespace spmm {
namespace {

// Built for the same targets as every other kernel, so its PTX version is theirs.
__global__ void version_probe() {}

int loaded_ptx_version() {
  cudaFuncAttributes attributes{};
  check_cuda(cudaFuncGetAttributes(&attributes, version_probe),
             "loading kernels for this GPU (was it in TORCH_CUDA_ARCH_LIST at build time?)");
  return attributes.ptxVersion;
}

}  // namespace

bool kernels_await_previous() {
  static std::array<std::atomic<int>, 128> versions;  // by device; 0 until asked
  int device = 0;
  check_cuda(cudaGetDevice(&device), "cudaGetDevice");
  std::atomic<int>& version = versions.at(device);
  if (version == 0) version = loaded_ptx_version();
  return version >= 90;
}

}  // namespace spmm
