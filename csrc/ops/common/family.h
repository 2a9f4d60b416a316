// How a family defines its operators on plain tensors, each with its behaviour under autograd and
// autocast, and with a clear refusal of sparse arguments.
#pragma once

#include "ops/common/arguments.h"

namespace spmm::ops {

// Any strides are right, so a compiler need not reproduce those of eager mode.
const std::vector<at::Tag>& compilable_tags();

// Raises, naming the sparse argument. The dispatcher's own refusal only lists its back ends.
void refuse_sparse(const char* shown, const c10::OperatorHandle& op, const c10::Stack& stack);

class Family {
 public:
  // The fake kernels are in torch_spmm/_ops/`name`.py.
  Family(torch::Library& library, const char* name);

  // Autocast casts its operands as for torch.mm, and its backward raises.
  template <typename Op>
  void product(const char* schema, const std::vector<at::Tag>& tags = compilable_tags()) {
    forward_only<Op>(schema, tags);
    add<Op>(c10::DispatchKey::AutocastCPU, TORCH_FN(Op::template autocast<c10::DeviceType::CPU>));
    add<Op>(c10::DispatchKey::AutocastCUDA, TORCH_FN(Op::template autocast<c10::DeviceType::CUDA>));
  }

  // Autocast leaves it alone, and its backward raises.
  template <typename Op>
  void forward_only(const char* schema, const std::vector<at::Tag>& tags = compilable_tags()) {
    define<Op>(schema, tags);
    add<Op>(c10::DispatchKey::Autograd, TORCH_FN(Op::forward_only));
  }

  // Its result is no floating-point tensor, or its caller keeps gradients away from it.
  template <typename Op>
  void without_gradient(const char* schema) {
    define<Op>(schema, compilable_tags());
    add<Op>(c10::DispatchKey::Autograd, torch::CppFunction::makeFallthrough());
  }

 private:
  template <typename Op>
  static void refusal(const c10::OperatorHandle& op, c10::Stack* stack) {
    refuse_sparse(Op::kShownName, op, *stack);
  }

  template <typename Op>
  void define(const char* schema, const std::vector<at::Tag>& tags) {
    library_.def(schema, tags);
    for (const c10::DispatchKey key :
         {c10::DispatchKey::SparseCPU, c10::DispatchKey::SparseCUDA, c10::DispatchKey::SparseCsrCPU,
          c10::DispatchKey::SparseCsrCUDA}) {
      add<Op>(key, torch::CppFunction::makeFromBoxedFunction<refusal<Op>>());
    }
  }

  template <typename Op, typename Kernel>
  void add(c10::DispatchKey key, Kernel&& kernel) {
    library_.impl(Op::kQualifiedName, torch::dispatch(key, std::forward<Kernel>(kernel)));
  }

  torch::Library& library_;
};

}  // namespace spmm::ops
