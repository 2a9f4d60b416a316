// Autograd for operators that have no gradient.
#pragma once

#include <ATen/core/Tensor.h>

namespace spmm::ops {

// Those of an operator's arguments that require a gradient. One with a forward gradient raises.
class GradInputs {
 public:
  explicit GradInputs(const char* op) : op_(op) {}

  void add(const at::Tensor& tensor);
  void add(const std::optional<at::Tensor>& tensor) {
    if (tensor) add(*tensor);
  }
  void add(at::TensorList tensors) {
    for (const at::Tensor& tensor : tensors) add(tensor);
  }
  template <typename Other>
  void add(const Other& /*option*/) {}

  bool empty() const { return tensors_.empty(); }

  // Ties a new result to them with a node whose backward raises.
  at::Tensor with_raising_backward(const at::Tensor& result) const;
  std::vector<at::Tensor> with_raising_backward(std::vector<at::Tensor> results) const;

 private:
  const char* op_;
  std::vector<at::Tensor> tensors_;
};

}  // namespace spmm::ops
