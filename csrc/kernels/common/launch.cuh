// Checked launches that overlap with the end of the kernel before them, where the card can.
#pragma once

#include <cuda_runtime.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <stdexcept>
#include <string>

#include "kernels/common/gpu.h"

namespace spmm {

constexpr int64_t kMaxGridYZ = 65535;

inline void check_cuda(cudaError_t status, const char* what) {
  if (status == cudaSuccess) return;
  cudaGetLastError();  // so that the next call does not inherit it
  throw std::runtime_error(std::string("torch_spmm: ") + what +
                           " failed: " + cudaGetErrorString(status));
}

// Every kernel started by `launch` calls this before it touches global memory. Such a kernel may
// be placed on the chip while the one before it still runs; this waits for that one's results.
__device__ inline void await_previous_kernel() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

// Lets the next kernel be placed as soon as there is room. It still waits for this one to end.
__device__ inline void admit_next_kernel() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.launch_dependents;");
#endif
}

constexpr int kMaxDevices = 128;

inline int current_device() {
  int device = 0;
  check_cuda(cudaGetDevice(&device), "cudaGetDevice");
  return device;
}

// What the code loaded on the current device was built for. The card's own version does not tell
// what a kernel can do: a Hopper card can run PTX that was built for an older one.
struct LoadedCode {
  int ptx_version;  // such as 90
  bool is_sm90a;    // with the instructions that only Hopper has
};

LoadedCode loaded_code();

// Lets a kernel use over 48 KiB of shared memory. Every call for a kernel must give the same size,
// or one thread could undercut another's launch.
template <typename Kernel>
void reserve_shared(Kernel* kernel, int bytes) {
  check_cuda(cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, bytes),
             "reserving shared memory");
}

// For a kernel whose speed depends on L1: asks for just the shared memory that `blocks` blocks need
// on each multiprocessor, so that the rest is cache. Without this, a kernel that is placed while
// the one before it still runs keeps that one's division of on-chip memory, which made the staged
// kernel up to 57% slower on an H100. It is a hint, so threads that race here cost only speed.
template <auto kKernel>
void prefer_l1(int blocks, int shared_bytes, const Gpu& gpu) {
  static std::array<std::atomic<int>, kMaxDevices> asked;  // saves most calls a trip to the driver
  const int64_t bytes = blocks * (shared_bytes + 1024);    // the driver keeps 1 KiB for each block
  const int percent = std::min<int>(ceil_div(100 * bytes, gpu.shared_bytes), 100);
  if (asked.at(current_device()).exchange(percent) == percent) return;
  check_cuda(cudaFuncSetAttribute(kKernel, cudaFuncAttributePreferredSharedMemoryCarveout, percent),
             "dividing on-chip memory");
}

struct LaunchShape {
  dim3 grid;
  int threads;
  int shared_bytes = 0;
  unsigned cluster = 1;  // blocks along x; more need sm_90
};

inline cudaLaunchConfig_t launch_config(const LaunchShape& shape, cudaStream_t stream,
                                        cudaLaunchAttribute* attributes, unsigned count) {
  return {shape.grid, dim3(shape.threads), static_cast<size_t>(shape.shared_bytes),
          stream,     attributes,          count};
}

template <typename... Parameters, typename... Arguments>
void launch(const char* name, void (*kernel)(Parameters...), const LaunchShape& shape,
            cudaStream_t stream, const Arguments&... arguments) {
  cudaLaunchAttribute attributes[2]{};
  attributes[0].id = cudaLaunchAttributeProgrammaticStreamSerialization;
  attributes[0].val.programmaticStreamSerializationAllowed = 1;
  attributes[1].id = cudaLaunchAttributeClusterDimension;
  attributes[1].val.clusterDim = {shape.cluster, 1, 1};
  const bool can_wait = loaded_code().ptx_version >= 90;
  const cudaLaunchConfig_t config = launch_config(shape, stream, attributes,
                                                  !can_wait           ? 0
                                                  : shape.cluster > 1 ? 2
                                                                      : 1);
  check_cuda(cudaLaunchKernelEx(&config, kernel, arguments...), name);
}

// A function of the driver as of that CUDA version, or null if the driver lacks it. It is looked up
// through the runtime, so that the library loads where there is no driver.
template <typename Function>
Function* driver_function(const char* name, unsigned version) {
  void* function = nullptr;
  if (cudaGetDriverEntryPointByVersion(name, &function, version, cudaEnableDefault) !=
      cudaSuccess) {
    cudaGetLastError();
  }
  return reinterpret_cast<Function*>(function);
}

}  // namespace spmm
