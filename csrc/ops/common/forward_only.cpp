#include "ops/common/forward_only.h"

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
                        const std::function<Tensor()>& result) {
    context->saved_data["op"] = op;
    context->saved_data["inputs"] = static_cast<int64_t>(inputs.size());
    for (size_t i = 0; i < inputs.size(); ++i) {
      context->saved_data[std::to_string(i)] = inputs[i].sym_sizes();
    }
    return result();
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
    results.resize(results.size() + 2);  // for `op` and `result`
    return results;
  }
};

}  // namespace

void GradInputs::add(const Tensor& tensor) {
  TORCH_CHECK(!tensor._fw_grad(0).defined(), op_, kForwardOnly);
  if (tensor.requires_grad() && at::GradMode::is_enabled()) tensors_.push_back(tensor);
}

Tensor GradInputs::with_raising_backward(const Tensor& result) const {
  // Behind a function, or autograd would take the result for one more input.
  const std::function<Tensor()> hidden = [&] { return result; };
  return RaisingBackward::apply(at::TensorList(tensors_), op_, hidden);
}

std::vector<Tensor> GradInputs::with_raising_backward(std::vector<Tensor> results) const {
  for (Tensor& result : results) {
    if (result.is_floating_point()) result = with_raising_backward(result);
  }
  return results;
}

TORCH_LIBRARY_IMPL(spmm, CompositeExplicitAutograd, m) { m.impl("_no_backward", no_backward); }

}  // namespace spmm::ops
