// The CPU side of the plain-array operators.
#include <torch/library.h>

#include "kernels/cpu/csr.h"
#include "ops/csr_call.h"

namespace spmm::ops {
namespace {

// The kernel reads along b's rows.
Tensor with_adjacent_columns(const Tensor& b) {
  return b.dim() > 1 && b.size(-1) > 1 && b.stride(-1) != 1 ? b.contiguous() : b;
}

Tensor multiply(const CsrArguments& arguments, KernelName name) {
  CsrCall call(arguments);
  std::optional<cpu::Kernel> forced;
  if (name) {
    forced = parse_name<cpu::Kernel>(arguments.op, "kernel, on the CPU,", *name, cpu::kKernelNames);
  }
  const cpu::Kernel kernel =
      choose_or_raise(arguments.op, name, [&] { return cpu::choose(forced); });
  const auto fault = cpu::find_index_fault(call.problem());
  TORCH_CHECK(!fault, arguments.op, ": a is not a valid CSR matrix: ", *fault);
  Tensor out = call.write_to(arguments.b.new_empty(call.output_shape()));
  if (!call.output_is_empty()) cpu::multiply(call.problem(), kernel);
  return out;
}

Tensor mm(const Tensor& crow, const Tensor& col, const Tensor& values, const Tensor& b,
          std::string_view reduce, KernelName kernel) {
  return multiply({kMm, crow, col, values, with_adjacent_columns(b), reduce}, kernel);
}

Tensor addmm(const Tensor& input, const Tensor& crow, const Tensor& col, const Tensor& values,
             const Tensor& b, const at::Scalar& beta, const at::Scalar& alpha) {
  return multiply({kAddmm, crow, col, values, with_adjacent_columns(b), "sum", &input, beta, alpha},
                  std::nullopt);
}

}  // namespace

TORCH_LIBRARY_IMPL(spmm, CPU, m) {
  m.impl("csr_mm_arrays", TORCH_FN(mm));
  m.impl("csr_addmm_arrays", TORCH_FN(addmm));
}

}  // namespace spmm::ops
