#include "ops/forward_only.h"

#include <torch/csrc/autograd/custom_function.h>
#include <torch/library.h>

namespace spmm::ops {
namespace {

using at::Tensor;
using torch::autograd::AutogradContext;
using torch::autograd::variable_list;

constexpr const char* kForwardOnly =
    " is forward only and has no gradient. Run it under torch.no_grad() or "
    "torch.inference_mode(), or detach its inputs or its result.";

Tensor no_backward(const Tensor& /*grad*/, c10::SymIntArrayRef /*size*/, std::string_view op) {
  TORCH_CHECK(false, op, kForwardOnly);
}

// torch.compile traces a backward ahead of time, so raising here would break the compiled forward.
// The error comes from an operator instead, whose fake kernel lets the trace through.
struct RaisingBackward : torch::autograd::Function<RaisingBackward> {
  static Tensor forward(AutogradContext* context, at::TensorList inputs, const char* op,
                        const std::function<Tensor()>& compute) {
    context->saved_data["op"] = op;
    context->saved_data["inputs"] = static_cast<int64_t>(inputs.size());
    for (size_t i = 0; i < inputs.size(); ++i) {
      context->saved_data[std::to_string(i)] = inputs[i].sym_sizes();
    }
    return compute();
  }

  static variable_list backward(AutogradContext* context, const variable_list& grads) {
    static const auto refuse = c10::Dispatcher::singleton()
                                   .findSchemaOrThrow("spmm::_no_backward", "")
                                   .typed<decltype(no_backward)>();
    variable_list results;
    for (int64_t i = 0; i < context->saved_data["inputs"].toInt(); ++i) {
      results.push_back(refuse.call(grads[0],
                                    context->saved_data[std::to_string(i)].toSymIntVector(),
                                    context->saved_data["op"].toStringView()));
    }
    results.resize(results.size() + 2);  // for `op` and `compute`
    return results;
  }
};

}  // namespace

bool any_requires_grad(const char* op, std::initializer_list<const Tensor*> inputs) {
  bool required = false;
  for (const Tensor* input : inputs) {
    TORCH_CHECK(!input->_fw_grad(0).defined(), op, kForwardOnly);
    required = required || input->requires_grad();
  }
  return required && at::GradMode::is_enabled();
}

Tensor with_raising_backward(const char* op, at::TensorList inputs,
                             const std::function<Tensor()>& compute) {
  return RaisingBackward::apply(inputs, op, compute);
}

TORCH_LIBRARY_IMPL(spmm, CompositeExplicitAutograd, m) { m.impl("_no_backward", no_backward); }

}  // namespace spmm::ops
