#include "ops/common/arguments.h"

#include <ATen/Context.h>
#include <ATen/ops/gelu.h>
#include <c10/util/accumulate.h>

#include "kernels/tile/problem.h"

namespace spmm::ops {

DType parse_dtype(const char* op, const char* name, const Tensor& tensor) {
  switch (tensor.scalar_type()) {
    case at::kDouble:
      return DType::kFloat64;
    case at::kFloat:
      return DType::kFloat32;
    case at::kHalf:
      return DType::kFloat16;
    case at::kBFloat16:
      return DType::kBFloat16;
    default:
      TORCH_CHECK(false, op, ": expected ", name, " to be float64, float32, float16 or bfloat16, ",
                  "but got ", tensor.scalar_type());
  }
}

double parse_real(const char* op, const char* name, const at::Scalar& scalar) {
  TORCH_CHECK(!scalar.isComplex(), op, ": expected ", name, " to be real, but got ",
              scalar.toComplexDouble());
  return scalar.toDouble();
}

Activation parse_activation(const char* op, std::string_view name) {
  constexpr std::array<std::string_view, 3> kNames{"none", "relu", "gelu"};
  return parse_name<Activation>(op, "activation", name, kNames);
}

Gpu parse_gpu(const char* op, at::IntArrayRef gpu) {
  TORCH_CHECK(
      gpu.size() == 3 && gpu[0] > 0 && gpu[0] < 100'000 && gpu[1] >= 49'152 && gpu[1] < 100'000'000,
      op, ": expected multiprocessors, shared bytes and a capability, but got ", gpu);
  return Gpu::of(static_cast<int>(gpu[0]), static_cast<int>(gpu[1]), static_cast<int>(gpu[2]));
}

void check_device(const char* op, Named argument, Named like) {
  TORCH_CHECK(argument.tensor.device() == like.tensor.device(), op, ": expected ", argument.name,
              " on the device of ", like.name, ", ", like.tensor.device(), ", but got ",
              argument.tensor.device());
}

void check_alike(const char* op, Named argument, Named like) {
  check_device(op, argument, like);
  TORCH_CHECK(argument.tensor.scalar_type() == like.tensor.scalar_type(), op, ": expected ",
              argument.name, " to have the dtype of ", like.name, ", ", like.tensor.scalar_type(),
              ", but got ", argument.tensor.scalar_type());
}

void check_matrix(const char* op, Named argument) {
  TORCH_CHECK(argument.tensor.dim() == 2, op, ": expected ", argument.name,
              " to be a matrix, but got shape ", argument.tensor.sym_sizes());
}

void check_dense(const char* op, Named argument) {
  TORCH_CHECK(argument.tensor.layout() == at::kStrided, op, ": expected ", argument.name,
              " to be a dense tensor, but got layout ", argument.tensor.layout());
}

void check_bias(const char* op, const Tensor& bias, const Tensor& weight, int64_t size) {
  check_alike(op, {"the bias", bias}, {"the weight", weight});
  TORCH_CHECK(bias.dim() == 1 && bias.size(0) == size, op, ": expected a bias of ", size,
              " elements, but got shape ", bias.sizes());
}

int checked_size(const char* op, int64_t size) {
  TORCH_CHECK(size < tile::kMaxSize, op, ": expected at most ", tile::kMaxSize - 1,
              " rows and columns, but got ", size);
  return static_cast<int>(size);
}

bool may_overlap(const Tensor& x, const Tensor& y) {
  const auto begin = [](const Tensor& t) { return static_cast<const char*>(t.const_data_ptr()); };
  const auto end = [&](const Tensor& t) {
    int64_t last = 0;
    for (int64_t dim = 0; dim < t.dim(); ++dim) last += (t.size(dim) - 1) * t.stride(dim);
    return begin(t) + (last + 1) * t.element_size();
  };
  return x.numel() > 0 && y.numel() > 0 && begin(x) < end(y) && begin(y) < end(x);
}

Tensor leading_as_rows(const Tensor& x) {
  if (x.dim() == 2) return x;
  return x.reshape({c10::multiply_integers(x.sizes().slice(0, x.dim() - 1)), x.size(-1)});
}

Tensor empty_with_width(const Tensor& x, int64_t width, const Tensor& like) {
  at::DimVector shape(x.sizes());
  shape.back() = width;
  return like.new_empty(shape);
}

Tensor activate(Activation activation, Tensor x) {
  if (activation == Activation::kRelu) x.relu_();
  if (activation == Activation::kGelu) at::gelu_(x);
  return x;
}

bool adds_bias_apart(int64_t rows, const Tensor& weight) {
  // Half precision would be rounded twice.
  if (!weight.is_cuda() || weight.element_size() == 2 || rows > 256) return false;
  if (rows > 1 && weight.size(1) >= 1 << 15) return true;
  return weight.scalar_type() == at::kFloat && rows > 8 && weight.numel() >= 1 << 22 &&
         weight.size(1) >= 256 && !allows_tf32();
}

bool checks_invariants() { return at::globalContext().checkSparseTensorInvariants() == true; }

bool allows_tf32() {
  return at::globalContext().float32Precision(at::Float32Backend::CUDA, at::Float32Op::MATMUL) ==
         at::Float32Precision::TF32;
}

}  // namespace spmm::ops
