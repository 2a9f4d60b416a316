// Reading and checking the arguments that every family has. `op` and `name` go into the errors.
#pragma once

#include <c10/util/Exception.h>

#include <algorithm>
#include <stdexcept>

#include "kernels/common/gpu.h"
#include "ops/common/operator.h"

namespace spmm::ops {

DType parse_dtype(const char* op, const char* name, const Tensor& tensor);

double parse_real(const char* op, const char* name, const at::Scalar& scalar);

Activation parse_activation(const char* op, std::string_view name);

// A card as the explaining operators take it: multiprocessors, and shared bytes per block.
Gpu parse_gpu(const char* op, at::IntArrayRef gpu);

struct Named {
  const char* name;
  const Tensor& tensor;
};

void check_device(const char* op, Named argument, Named like);

// Checks that `argument` has both the device and the dtype of `like`.
void check_alike(const char* op, Named argument, Named like);

void check_matrix(const char* op, Named argument);

void check_dense(const char* op, Named argument);

void check_bias(const char* op, const Tensor& bias, const Tensor& weight, int64_t size);

// Returns the size as an int, for kernels that count rows and columns in 32 bits, or raises.
int checked_size(const char* op, int64_t size);

// A stride means nothing where the size is 1; `otherwise` is the one that suits kernels best.
inline int64_t stride_of(const Tensor& tensor, int64_t dim, int64_t otherwise) {
  return tensor.size(dim) > 1 ? tensor.stride(dim) : otherwise;
}

// Whether the spans of memory from their first to their last elements meet.
bool may_overlap(const Tensor& x, const Tensor& y);

// Whether it is contiguous, and starts on a whole vector.
inline bool is_aligned(const Tensor& tensor) {
  return tensor.is_contiguous() &&
         reinterpret_cast<uintptr_t>(tensor.const_data_ptr()) % kVectorBytes == 0;
}

// [..., n] as a matrix; a view where the strides allow.
Tensor leading_as_rows(const Tensor& x);

// A new tensor of x's shape but for its last size, with the dtype and device of `like`.
Tensor empty_with_width(const Tensor& x, int64_t width, const Tensor& like);

// Applies the activation in place, and returns `x`.
Tensor activate(Activation activation, Tensor x);

// Whether PyTorch is set to check the indices of sparse tensors, even if that waits for the device.
bool checks_invariants();

// Whether PyTorch's setting lets float32 products on a GPU round their operands.
bool allows_tf32();

// Whether a linear layer on so many rows is faster with its bias in a pass of its own. With a fused
// one, SGEMM takes up to twice as long on an H100 at 4096 x 4096, and on an H200 four times as
// long with 65,536 inputs and 4 outputs.
bool adds_bias_apart(int64_t rows, const Tensor& weight);

// The enumerator whose name stands at the same place in `names`.
template <typename Enum, size_t N>
Enum parse_name(const char* op, const char* argument, std::string_view name,
                const std::array<std::string_view, N>& names) {
  const auto found = std::find(names.begin(), names.end(), name);
  TORCH_CHECK(found != names.end(), op, ": expected ", argument, " to be one of ",
              c10::Join(", ", names), ", but got '", name, "'");
  return static_cast<Enum>(found - names.begin());
}

// Runs a kernel-choosing function, and puts the op and the kernel's name before its refusal.
template <typename Chooser>
auto choose_or_raise(const char* op, KernelName kernel, const Chooser& chooser) {
  try {
    return chooser();
  } catch (const std::invalid_argument& refusal) {
    TORCH_CHECK(false, op, ": kernel '", kernel.value_or("automatic"),
                "' cannot run this product: ", refusal.what());
  }
}

}  // namespace spmm::ops
