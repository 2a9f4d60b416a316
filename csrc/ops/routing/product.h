// Which of PyTorch's own sparse products our kernels take, and how they run there.
#pragma once

#include "ops/common/operator.h"

namespace spmm::ops::routing {

// beta * input + alpha * (a @ b), as one of PyTorch's operators was asked for it.
struct Product {
  const Tensor& a;
  const Tensor& b;
  int64_t b_dims = 2;  // what the operator requires: 1 for mv and addmv
  const Tensor* input = nullptr;
  at::Scalar beta = 0;
  at::Scalar alpha = 1;
  const Tensor* out = nullptr;
  std::string_view reduce = "sum";
};

// Gives an undefined tensor, and changes nothing, where the product is left to PyTorch: because it
// is invalid, or we do not support it, or PyTorch is faster. Autograd and autocast do not apply.
Tensor try_multiply(const Product& product);

}  // namespace spmm::ops::routing
