#pragma once

#include <cuda_runtime_api.h>

#include "kernels/common/types.h"

namespace spmm {

// Copies contiguous rows x width matrices into contiguous width x rows ones.
struct Transposition {
  const void* source;
  void* target;
  DType dtype;
  int64_t rows;
  int64_t width;
  int64_t batch = 1;
  bool is_from_bytes = false;  // the source holds uint8, and only the target `dtype`
};

void transpose(const Transposition& job, cudaStream_t stream);

}  // namespace spmm
