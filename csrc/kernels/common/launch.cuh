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

// Whether the code loaded on the current device has the wait above. The card's own version does
// not tell: a Hopper card can run PTX that was built for an older one.
bool kernels_await_previous();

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
  config.numAttrs = kernels_await_previous() ? 1 : 0;
  check_cuda(cudaLaunchKernelEx(&config, kernel, arguments...), name);
}

}  // namespace spmm
