// The CPU side of the plain-array operators.
#include <torch/library.h>

#include "kernels/cpu/csr.h"
#include "ops/csr/general.h"

namespace spmm::ops {

void run_on_cpu(const char* op, const csr::Problem& problem, KernelName name) {
  std::optional<cpu::Kernel> forced;
  if (name) forced = parse_name<cpu::Kernel>(op, "kernel, on the CPU,", *name, cpu::kKernelNames);
  const cpu::Kernel kernel = choose_or_raise(op, name, [&] { return cpu::choose(forced); });
  raise_any_fault(op, cpu::multiply(problem, kernel));
}

Tensor multiply_on_cpu(const CsrArguments& given, KernelName name) {
  // The kernels read along b's rows, or along its only column.
  const Tensor& b = given.b;
  const int64_t along = b.dim() > 1 && b.size(-1) == 1 ? -2 : -1;
  const bool adjacent = b.dim() == 0 || stride_of(b, along, 1) == 1;
  CsrCall call({given.op, given.crow, given.col, given.values, adjacent ? b : b.contiguous(),
                given.reduce, given.input, given.beta, given.alpha});
  Tensor out = call.write_to(given.extras.output(call.output_shape(), b));
  run_on_cpu(given.op, call.problem(), name);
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

Tensor general(const CsrArguments& arguments) { return multiply_on_cpu(arguments, std::nullopt); }

}  // namespace

TORCH_LIBRARY_IMPL(spmm, CPU, m) {
  m.impl("csr_mm_arrays", TORCH_FN(mm));
  m.impl("csr_addmm_arrays", TORCH_FN(addmm));
  using General = BothForms<run_general<general>>;
  m.impl("_csr_product", TORCH_FN(General::plain));
  m.impl("_csr_product_into", TORCH_FN(General::into));
}

}  // namespace on_cpu
}  // namespace spmm::ops
