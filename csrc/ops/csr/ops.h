// The operators on the plain arrays of a CSR matrix.
#pragma once

#include "ops/common/operator.h"

namespace spmm::ops {

using CsrMm = Operator<"spmm::csr_mm_arrays", "spmm::csr_mm",
                       Tensor(const Tensor& crow, const Tensor& col, const Tensor& values,
                              const Tensor& b, std::string_view reduce, KernelName kernel)>;

using CsrAddmm = Operator<"spmm::csr_addmm_arrays", "spmm::csr_addmm",
                          Tensor(const Tensor& input, const Tensor& crow, const Tensor& col,
                                 const Tensor& values, const Tensor& b, const at::Scalar& beta,
                                 const at::Scalar& alpha)>;

struct CsrArrays {
  Tensor crow;
  Tensor col;
  Tensor values;
};

// The pointers, indices and values of a CSR, CSC, BSR or BSC tensor, unchecked.
CsrArrays compressed_arrays(const Tensor& a);

// Checks the layout and the arrays' shapes.
CsrArrays unpack_csr(const char* op, const char* name, const Tensor& a);

// A CSR tensor of these arrays, unchecked. It keeps the link of its values to autograd.
Tensor pack_csr(const CsrArrays& arrays, at::IntArrayRef shape);

constexpr const char* kMm = CsrMm::kShownName;
constexpr const char* kAddmm = CsrAddmm::kShownName;

}  // namespace spmm::ops
