// Autograd for operators that have no gradient.
#pragma once

#include <ATen/core/Tensor.h>

#include <functional>

namespace spmm::ops {

bool any_requires_grad(const char* op, std::initializer_list<const at::Tensor*> inputs);

// Runs `compute` and ties its result to `inputs` with a node whose backward raises.
at::Tensor with_raising_backward(const char* op, at::TensorList inputs,
                                 const std::function<at::Tensor()>& compute);

}  // namespace spmm::ops
