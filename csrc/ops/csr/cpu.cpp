// The CPU side of the plain-array operators.
#include <torch/library.h>

#include "kernels/cpu/csr.h"
#include "ops/csr/call.h"

namespace spmm::ops {

Tensor multiply_on_cpu(const CsrArguments& given, KernelName name) {
  // The kernel reads along b's rows.
  const bool adjacent = given.b.dim() <= 1 || given.b.size(-1) <= 1 || given.b.stride(-1) == 1;
  CsrCall call({given.op, given.crow, given.col, given.values,
                adjacent ? given.b : given.b.contiguous(), given.reduce, given.input, given.beta,
                given.alpha});
  std::optional<cpu::Kernel> forced;
  if (name) {
    forced = parse_name<cpu::Kernel>(given.op, "kernel, on the CPU,", *name, cpu::kKernelNames);
  }
  const cpu::Kernel kernel = choose_or_raise(given.op, name, [&] { return cpu::choose(forced); });
  const auto fault = cpu::find_index_fault(call.problem());
  TORCH_CHECK(!fault, given.op, ": a is not a valid CSR matrix: ", *fault);
  Tensor out = call.write_to(given.b.new_empty(call.output_shape()));
  if (!call.output_is_empty()) cpu::multiply(call.problem(), kernel);
  return out;
}

namespace on_cpu {
namespace {

Tensor mm(const Tensor& crow, const Tensor& col, const Tensor& values, const Tensor& b,
          std::string_view reduce, KernelName kernel) {
  return multiply_on_cpu({kMm, crow, col, values, b, reduce}, kernel);
}

Tensor addmm(const Tensor& input, const Tensor& crow, const Tensor& col, const Tensor& values,
             const Tensor& b, const at::Scalar& beta, const at::Scalar& alpha) {
  return multiply_on_cpu({kAddmm, crow, col, values, b, "sum", &input, beta, alpha}, std::nullopt);
}

}  // namespace

TORCH_LIBRARY_IMPL(spmm, CPU, m) {
  m.impl("csr_mm_arrays", TORCH_FN(mm));
  m.impl("csr_addmm_arrays", TORCH_FN(addmm));
}

}  // namespace on_cpu
}  // namespace spmm::ops
