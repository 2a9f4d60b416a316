// The CPU side of prepared matrices.
#include "ops/prepared_call.h"

namespace spmm::ops {
namespace {

Tensor multiply(const Tensor& crow, const Tensor& col, const Tensor& values, at::TensorList packed,
                at::IntArrayRef plan, const Tensor& b, const std::optional<Tensor>& input,
                double beta, double alpha, std::string_view reduce, std::string_view activation,
                bool linear, KernelName path) {
  const PreparedArguments arguments{crow,   col,    values, packed, plan,  b,
                                    reduce, linear, input,  beta,   alpha, activation};
  const PreparedCall call(arguments, std::nullopt, 0);
  return call.choose(path) == prepared::Path::kDense ? call.multiply_dense()
                                                     : call.multiply_csr_on_cpu();
}

}  // namespace

TORCH_LIBRARY_IMPL(spmm, CPU, m) { m.impl("_prepared_mm", TORCH_FN(multiply)); }

}  // namespace spmm::ops
