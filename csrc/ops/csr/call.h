// From tensors to a problem that a kernel can take: the checks, broadcasting and the output.
#pragma once

#include "kernels/csr/problem.h"
#include "ops/common/into.h"
#include "ops/csr/ops.h"

namespace spmm::ops {

struct MatrixSizes {
  int64_t rows;
  int64_t nnz;
};

struct CsrArguments {
  const char* op;
  const Tensor& crow;
  const Tensor& col;
  const Tensor& values;
  const Tensor& b;
  std::string_view reduce = "sum";
  const Tensor* input = nullptr;
  at::Scalar beta = 0;
  at::Scalar alpha = 1;
  // Given where the matrix is held in another form. The three arrays are then not looked at.
  std::optional<MatrixSizes> without_arrays = std::nullopt;
  Extras extras = {};
};

class CsrCall {
 public:
  // Checks all but the contents of the index arrays, and copies what a problem cannot describe.
  explicit CsrCall(const CsrArguments& arguments);

  const csr::Problem& problem() const { return problem_; }
  csr::Problem& problem() { return problem_; }

  at::IntArrayRef output_shape() const { return out_shape_; }

  // Points the problem at a contiguous tensor of that shape, and returns the tensor.
  Tensor write_to(Tensor out) {
    problem_.out = out.mutable_data_ptr();
    return out;
  }

  bool output_is_empty() const { return problem_.batch * problem_.rows * problem_.width == 0; }

 private:
  void read_arrays(const CsrArguments& arguments);
  Dense describe(const Tensor& tensor, int64_t own_dims);
  Dense describe_array(const Tensor& tensor);
  Indices describe_indices(const Tensor& tensor);

  csr::Problem problem_;
  at::DimVector batch_shape_;
  at::DimVector out_shape_;
  c10::SmallVector<Tensor, 8> copies_;  // keeps alive what the problem points into
};

// Computes the whole product on the CPU, with any reduction and input.
Tensor multiply_on_cpu(const CsrArguments& arguments, KernelName kernel);

// The same for a problem that suits kernels/cpu/csr.h as it is. Raises on bad indices.
void run_on_cpu(const char* op, const csr::Problem& problem, KernelName kernel);

// Needs a contiguous tensor of int32 or int64.
inline Indices indices_of(const Tensor& array) {
  return {array.const_data_ptr(), array.size(-1), array.scalar_type() == at::kLong};
}

// Checks the dtypes, shapes and device of a pair of index arrays.
void check_index_arrays(const char* op, const Tensor& crow, const Tensor& col,
                        const char* matrix = "a");

// Checks their contents too, and names the row at fault. Waits for the device.
void validate_indices(const char* op, const Tensor& crow, const Tensor& col, int64_t columns,
                      const char* matrix = "a");

// Takes what the CPU's kernels found wrong with the indices.
void raise_any_fault(const char* op, const std::optional<std::string>& fault,
                     const char* matrix = "a");

}  // namespace spmm::ops
