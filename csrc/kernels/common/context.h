// What a family's `run` needs of its caller to enqueue kernels.
#pragma once

#include <cuda_runtime_api.h>

#include <cstdint>
#include <functional>

struct cublasContext;

namespace spmm {

struct Context {
  cudaStream_t stream;
  // Gives 256-byte aligned scratch memory of so many bytes, which lasts until `run` returns.
  std::function<void*(int64_t)> allocate;
  // Gives a handle of cuBLAS on that stream. It is made on first use.
  cublasContext* (*blas)();
};

}  // namespace spmm
