// The operators on the plain arrays of a CSR matrix.
#pragma once

#include "ops/operator.h"

namespace spmm::ops {

using CsrMm = Operator<"spmm::csr_mm_arrays", "spmm::csr_mm",
                       Tensor(const Tensor& crow, const Tensor& col, const Tensor& values,
                              const Tensor& b, std::string_view reduce, KernelName kernel)>;

using CsrAddmm = Operator<"spmm::csr_addmm_arrays", "spmm::csr_addmm",
                          Tensor(const Tensor& input, const Tensor& crow, const Tensor& col,
                                 const Tensor& values, const Tensor& b, const at::Scalar& beta,
                                 const at::Scalar& alpha)>;

using PreparedMm = Operator<"spmm::_prepared_mm", "torch_spmm.PreparedMatrix",
                            Tensor(const Tensor& crow, const Tensor& col, const Tensor& values,
                                   at::TensorList packed, at::IntArrayRef plan, const Tensor& b,
                                   const std::optional<Tensor>& input, double beta, double alpha,
                                   std::string_view reduce, std::string_view activation,
                                   bool linear, KernelName path)>;

struct CsrArrays {
  Tensor crow;
  Tensor col;
  Tensor values;
};

// Checks the layout and the arrays' shapes.
CsrArrays unpack_csr(const char* op, const char* name, const Tensor& a);

constexpr const char* kMm = CsrMm::kShownName;
constexpr const char* kAddmm = CsrAddmm::kShownName;
constexpr const char* kPrepared = PreparedMm::kShownName;

}  // namespace spmm::ops
