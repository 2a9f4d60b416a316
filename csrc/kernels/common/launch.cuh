// Checked launches that overlap with the end of the kernel before them, where the card can.
#pragma once

#include <cuda_runtime.h>

#include <stdexcept>
#include <string>

#include "kernels/common/types.h"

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

// The PTX version of the code loaded on the current device, such as 90. The card's own version does
// not tell what a kernel can do: a Hopper card can run PTX that was built for an older one.
int loaded_ptx_version();

// Lets a kernel use over 48 KiB of shared memory. Every call for a kernel must give the same size,
// or one thread could undercut another's launch.
template <typename Kernel>
void reserve_shared(Kernel* kernel, int bytes) {
  check_cuda(cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, bytes),
             "reserving shared memory");
}

struct LaunchShape {
  dim3 grid;
  int threads;
  int shared_bytes = 0;
};

template <typename... Parameters, typename... Arguments>
void launch(const char* name, void (*kernel)(Parameters...), const LaunchShape& shape,
            cudaStream_t stream, const Arguments&... arguments) {
  cudaLaunchAttribute overlap{};
  overlap.id = cudaLaunchAttributeProgrammaticStreamSerialization;
  overlap.val.programmaticStreamSerializationAllowed = 1;

  cudaLaunchConfig_t config{};
  config.gridDim = shape.grid;
  config.blockDim = shape.threads;
  config.dynamicSmemBytes = shape.shared_bytes;
  config.stream = stream;
  config.attrs = &overlap;
  config.numAttrs = loaded_ptx_version() >= 90 ? 1 : 0;  // older code lacks the wait
  check_cuda(cudaLaunchKernelEx(&config, kernel, arguments...), name);
}

}  // namespace spmm
