// Registers the operators on plain tensors for autograd, autocast and sparse arguments.
#include "ops/arguments.h"
#include "ops/csr_ops.h"
#include "ops/spgemm_ops.h"
#include "ops/spike_ops.h"
#include "ops/tile_ops.h"

namespace spmm::ops {
namespace {

// The dispatcher's own refusal lists its back ends, and does not name the argument.
void refuse_sparse(const char* shown, const c10::OperatorHandle& op, const c10::Stack& stack) {
  const std::vector<c10::Argument>& arguments = op.schema().arguments();
  for (size_t i = 0; i < arguments.size(); ++i) {
    const c10::IValue& given = stack[stack.size() - arguments.size() + i];
    const char* name = arguments[i].name().c_str();
    if (given.isTensor()) check_dense(shown, {name, given.toTensor()});
    if (!given.isTensorList()) continue;
    for (const Tensor& each : given.toTensorVector()) check_dense(shown, {name, each});
  }
  TORCH_CHECK(false, shown, ": expected dense tensors");
}

template <typename Operator>
void refusal(const c10::OperatorHandle& op, c10::Stack* stack) {
  refuse_sparse(Operator::kShownName, op, *stack);
}

template <typename... Operators>
struct Modes {
  static void sparse(torch::Library& m) {
    (m.impl(Operators::kQualifiedName,
            torch::CppFunction::makeFromBoxedFunction<refusal<Operators>>()),
     ...);
  }

  static void autograd(torch::Library& m) { (Operators::register_autograd(m), ...); }

  template <c10::DeviceType kDevice>
  static void autocast(torch::Library& m) {
    (Operators::template register_autocast<kDevice>(m), ...);
  }
};

using Products =
    Modes<CsrMm, CsrAddmm, PreparedMm, Gemm, TileMm, TileLinear, SpikeMm, Spgemm, SpgemmValues>;

void register_refusals(torch::Library& m) {
  Products::sparse(m);
  Modes<Neurons, GemmInto, TileMask>::sparse(m);
}

}  // namespace

TORCH_LIBRARY_IMPL(spmm, Autograd, m) {
  Products::autograd(m);
  Neurons::register_autograd(m);
  m.impl("tile_mask", torch::CppFunction::makeFallthrough());
  m.impl("_gemm_into", torch::CppFunction::makeFallthrough());  // gemm_ keeps gradients from it
}

TORCH_LIBRARY_IMPL(spmm, AutocastCPU, m) { Products::autocast<c10::DeviceType::CPU>(m); }

TORCH_LIBRARY_IMPL(spmm, AutocastCUDA, m) { Products::autocast<c10::DeviceType::CUDA>(m); }

TORCH_LIBRARY_IMPL(spmm, SparseCPU, m) { register_refusals(m); }

TORCH_LIBRARY_IMPL(spmm, SparseCUDA, m) { register_refusals(m); }

TORCH_LIBRARY_IMPL(spmm, SparseCsrCPU, m) { register_refusals(m); }

TORCH_LIBRARY_IMPL(spmm, SparseCsrCUDA, m) { register_refusals(m); }

}  // namespace spmm::ops
