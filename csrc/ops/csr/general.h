// The CSR product with every option of torch_spmm.mm and addmm, and its form that writes into a
// tensor.
#pragma once

#include "ops/csr/call.h"

namespace spmm::ops {

// A tensor for beta or alpha takes the place of the number.
using GeneralProduct = Tensor(const Tensor& crow, const Tensor& col, const Tensor& values,
                              const Tensor& b, const MaybeTensor& input, double beta, double alpha,
                              const MaybeTensor& beta_tensor, const MaybeTensor& alpha_tensor,
                              std::string_view reduce);

using CsrProduct = Operator<"spmm::_csr_product", "spmm::csr_mm", GeneralProduct>;
using CsrProductInto = Into<"spmm::_csr_product_into", CsrProduct>;

// What `BothForms` takes, from a back end's function of the arguments.
template <Tensor (*kMultiply)(const CsrArguments&)>
Tensor run_general(const Tensor& out, const Tensor& crow, const Tensor& col, const Tensor& values,
                   const Tensor& b, const MaybeTensor& input, double beta, double alpha,
                   const MaybeTensor& beta_tensor, const MaybeTensor& alpha_tensor,
                   std::string_view reduce) {
  const char* op = input ? kAddmm : kMm;
  const Factor of_input(op, "beta", beta, beta_tensor, b);
  const Factor of_product(op, "alpha", alpha, alpha_tensor, b);
  TORCH_CHECK(input || of_product.number == 1, op, ": expected an input where alpha is not 1");
  return write_into(op, out, b, input,
                    {crow, col, values, of_input.on_device, of_product.on_device},
                    [&](const Tensor& target) {
                      return kMultiply({op, crow, col, values, b, reduce, input ? &*input : nullptr,
                                        of_input.number, of_product.number, std::nullopt,
                                        Extras{of_input.on_device, of_product.on_device, target}});
                    });
}

// The kernel for autocast of an operator with that signature. The factors keep their precision.
template <typename Op, c10::DeviceType kDevice>
Tensor autocast_general(const Tensor& crow, const Tensor& col, const Tensor& values,
                        const Tensor& b, const MaybeTensor& input, double beta, double alpha,
                        const MaybeTensor& beta_tensor, const MaybeTensor& alpha_tensor,
                        std::string_view reduce) {
  const c10::impl::ExcludeDispatchKeyGuard below(
      at::autocast::get_autocast_dispatch_key_from_device_type(kDevice));
  return Op::call(crow, col, autocast_tensor<kDevice>(values), autocast_tensor<kDevice>(b),
                  input ? autocast_tensor<kDevice>(*input) : input, beta, alpha, beta_tensor,
                  alpha_tensor, reduce);
}

}  // namespace spmm::ops
