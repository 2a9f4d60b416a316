#pragma once

#include <cuda_runtime_api.h>

#include "kernels/common/repacked.h"

namespace spmm {

// Copies `batch` matrices of any strides into row-major ones whose rows are padded with zeros to
// whole vectors. `target` is 16-byte aligned and holds batch * rows * repacked_pitch elements.
// repacked.h describes the order that `interleaves` asks for. Gives the copy, with its strides.
Dense repack(const Dense& source, DType dtype, int64_t batch, int64_t rows, int64_t width,
             void* target, cudaStream_t stream, bool interleaves = false);

}  // namespace spmm
