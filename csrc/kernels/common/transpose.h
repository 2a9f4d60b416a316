#pragma once

#include <cuda_runtime_api.h>

#include "kernels/common/types.h"

namespace spmm {

// Copies a contiguous rows x width matrix into a contiguous width x rows one.
void transpose(const void* source, DType dtype, int64_t rows, int64_t width, void* target,
               cudaStream_t stream);

}  // namespace spmm
