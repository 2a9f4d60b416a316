#include <array>
#include <atomic>

#include "kernels/common/launch.cuh"

namespace spmm {
namespace {

// Built for the same targets as every other kernel, so its PTX version is theirs.
__global__ void version_probe() {}

int probe_ptx_version() {
  cudaFuncAttributes attributes{};
  check_cuda(cudaFuncGetAttributes(&attributes, version_probe),
             "loading kernels for this GPU (was it in TORCH_CUDA_ARCH_LIST at build time?)");
  return attributes.ptxVersion;
}

}  // namespace

int loaded_ptx_version() {
  static std::array<std::atomic<int>, 128> versions;  // by device; 0 until asked
  int device = 0;
  check_cuda(cudaGetDevice(&device), "cudaGetDevice");
  std::atomic<int>& version = versions.at(device);
  if (version == 0) version = probe_ptx_version();
  return version;
}

}  // namespace spmm
