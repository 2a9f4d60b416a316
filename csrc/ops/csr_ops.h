// The plain-array operators, called through the dispatcher.
#pragma once

#include <ATen/core/Tensor.h>
#include <ATen/core/dispatch/Dispatcher.h>

#include <optional>
#include <string_view>

namespace spmm::ops {

using at::Tensor;
using KernelName = std::optional<std::string_view>;

constexpr const char* kMm = "spmm::csr_mm";
constexpr const char* kPrepared = "torch_spmm.PreparedMatrix";
constexpr const char* kAddmm = "spmm::csr_addmm";

inline Tensor csr_mm_arrays(const Tensor& crow, const Tensor& col, const Tensor& values,
                            const Tensor& b, std::string_view reduce, KernelName kernel) {
  static const auto op = c10::Dispatcher::singleton()
                             .findSchemaOrThrow("spmm::csr_mm_arrays", "")
                             .typed<decltype(csr_mm_arrays)>();
  return op.call(crow, col, values, b, reduce, kernel);
}

inline Tensor csr_addmm_arrays(const Tensor& input, const Tensor& crow, const Tensor& col,
                               const Tensor& values, const Tensor& b, const at::Scalar& beta,
                               const at::Scalar& alpha) {
  static const auto op = c10::Dispatcher::singleton()
                             .findSchemaOrThrow("spmm::csr_addmm_arrays", "")
                             .typed<decltype(csr_addmm_arrays)>();
  return op.call(input, crow, col, values, b, beta, alpha);
}

inline Tensor prepared_mm(const Tensor& crow, const Tensor& col, const Tensor& values,
                          at::TensorList packed, at::IntArrayRef plan, const Tensor& b,
                          const std::optional<Tensor>& input, double beta, double alpha,
                          std::string_view reduce, std::string_view activation, bool linear,
                          KernelName path) {
  static const auto op = c10::Dispatcher::singleton()
                             .findSchemaOrThrow("spmm::_prepared_mm", "")
                             .typed<decltype(prepared_mm)>();
  return op.call(crow, col, values, packed, plan, b, input, beta, alpha, reduce, activation, linear,
                 path);
}

}  // namespace spmm::ops
