// Which memory a CUDA graph may read, so that a layer keeps it alive when it takes new weights.
#pragma once

#include <ATen/core/Tensor.h>

namespace spmm::ops {

void note_captured(at::TensorList tensors);

// May also be true of a new tensor that lies where a captured one did.
bool was_captured(const at::Tensor& tensor);

}  // namespace spmm::ops
