// What lies behind torch_spmm.validate and torch_spmm.explain.
#include <ATen/ops/aminmax.h>
#include <torch/library.h>

#include "kernels/cpu/csr.h"
#include "kernels/csr/choice.h"
#include "ops/csr/call.h"

namespace spmm::ops {
namespace {

// Decides on the device, so that valid arrays never travel to the host.
bool valid_on_device(const Tensor& crow, const Tensor& col, int64_t columns) {
  const int64_t rows = crow.size(-1) - 1;
  Tensor bad = crow.select(-1, 0).ne(0).any();
  bad.logical_or_(crow.select(-1, rows).to(at::kLong).ne(col.size(-1)).any());
  bad.logical_or_(crow.narrow(-1, 1, rows).lt(crow.narrow(-1, 0, rows)).any());
  if (col.numel() > 0) {
    const auto [least, most] = at::aminmax(col);
    bad.logical_or_(least.lt(0)).logical_or_(most.to(at::kLong).ge(columns));
  }
  return !bad.item<bool>();
}

void validate(const Tensor& crow, const Tensor& col, int64_t columns, std::string_view caller) {
  validate_indices(std::string(caller).c_str(), crow, col, columns);
}

std::vector<std::string> explain(const Tensor& crow, const Tensor& col, const Tensor& values,
                                 const Tensor& b, at::OptionalIntArrayRef gpu, int64_t generation) {
  const char* op = "torch_spmm.explain";
  const CsrCall call({op, crow, col, values, b});
  if (!gpu) {
    return {std::string(cpu::kKernelNames.at(static_cast<size_t>(cpu::choose(std::nullopt)))),
            "the tensors are on a CPU, whose widest instruction set this is"};
  }
  const Gpu card = parse_gpu(op, *gpu);
  if (call.output_is_empty()) return {"none", "the result is empty"};
  const csr::Choice choice = choose_or_raise(op, std::nullopt, [&] {
    return csr::choose(call.problem(), card, static_cast<int>(generation));
  });
  return {std::string(choice.name()), choice.describe(call.problem())};
}

}  // namespace

void validate_indices(const char* op, const Tensor& crow, const Tensor& col, int64_t columns,
                      const char* matrix) {
  check_index_arrays(op, crow, col, matrix);
  if (!crow.is_cpu() && valid_on_device(crow, col, columns)) return;

  // Stand-ins for the values and for b let CsrCall broadcast the batch and describe the arrays.
  const Tensor host_col = col.cpu();
  const Tensor scalar = host_col.new_empty({}, at::kFloat);
  const CsrCall call(
      {op, crow.cpu(), host_col, scalar.expand({col.size(-1)}), scalar.expand({columns})});
  raise_any_fault(op, cpu::find_index_fault(call.problem()), matrix);
}

void raise_any_fault(const char* op, const std::optional<std::string>& fault, const char* matrix) {
  TORCH_CHECK(!fault, op, ": ", matrix, " is not a valid CSR matrix: ", *fault);
}

TORCH_LIBRARY_IMPL(spmm, CompositeImplicitAutograd, m) {
  m.impl("_csr_validate", TORCH_FN(validate));
  m.impl("_csr_explain", TORCH_FN(explain));
}

}  // namespace spmm::ops
