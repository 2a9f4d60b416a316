// The CPU side of scores and attention.
#include "kernels/cpu/attention.h"
#include "ops/attention/call.h"

namespace spmm::ops::on_cpu {
namespace {

void run(const char* op, const attention::Problem& problem, at::Device /*device*/) {
  raise_any_fault(op, cpu::attend(problem, cpu::choose(std::nullopt)));
}

Tensor arranged(const Tensor& operand) { return operand.contiguous(); }

constexpr AttentionKernels kKernels{run, arranged};

}  // namespace

TORCH_LIBRARY_IMPL(spmm, CPU, m) { register_attention<kKernels>(m); }

}  // namespace spmm::ops::on_cpu
