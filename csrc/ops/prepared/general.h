// The product with a prepared matrix that takes tensors as factors, and its form that writes into
// a tensor.
#pragma once

#include "ops/prepared/call.h"

namespace spmm::ops {

using PreparedGeneral =
    Operator<"spmm::_prepared_general", "torch_spmm.PreparedMatrix",
             Tensor(at::TensorList tensors, at::IntArrayRef plan, int64_t rows, int64_t columns,
                    const Tensor& b, const MaybeTensor& input, double beta, double alpha,
                    const MaybeTensor& beta_tensor, const MaybeTensor& alpha_tensor,
                    std::string_view reduce, bool linear)>;
using PreparedGeneralInto = Into<"spmm::_prepared_general_into", PreparedGeneral>;

// What `BothForms` takes, from a back end's function of the arguments and the forced path.
template <Tensor (*kRun)(const PreparedArguments&, KernelName)>
Tensor run_prepared_general(const Tensor& out, at::TensorList tensors, at::IntArrayRef plan,
                            int64_t rows, int64_t columns, const Tensor& b,
                            const MaybeTensor& input, double beta, double alpha,
                            const MaybeTensor& beta_tensor, const MaybeTensor& alpha_tensor,
                            std::string_view reduce, bool linear) {
  const Factor of_input(kPrepared, "beta", beta, beta_tensor, b);
  const Factor of_product(kPrepared, "alpha", alpha, alpha_tensor, b);
  return write_into(kPrepared, out, b, input, {tensors, of_input.on_device, of_product.on_device},
                    [&](const Tensor& target) {
                      return kRun({tensors, plan, rows, columns, b, reduce, linear, input,
                                   of_input.number, of_product.number, "none",
                                   Extras{of_input.on_device, of_product.on_device, target}},
                                  std::nullopt);
                    });
}

}  // namespace spmm::ops
