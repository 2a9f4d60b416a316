// An operator as C++ sees it: how to call it, and how it behaves under autograd and autocast.
#pragma once

#include <ATen/autocast_mode.h>
#include <ATen/core/LegacyTypeDispatch.h>
#include <ATen/core/Tensor.h>
#include <ATen/core/dispatch/Dispatcher.h>
#include <torch/library.h>

#include <algorithm>
#include <optional>
#include <string_view>

#include "ops/common/forward_only.h"

namespace spmm::ops {

using at::Tensor;
using KernelName = std::optional<std::string_view>;

// Casts as torch.mm does: to the context's dtype, leaving float64 alone. Autocast's cache is not
// used, as it misses changes to a weight.
template <c10::DeviceType kDevice>
Tensor autocast_tensor(const Tensor& tensor) {
  const bool casts = at::autocast::is_eligible(tensor, kDevice);
  return casts ? tensor.to(at::autocast::get_autocast_dtype(kDevice)) : tensor;
}

template <size_t N>
struct Name {
  char text[N]{};

  constexpr Name(const char (&name)[N]) { std::copy_n(name, N, text); }
};

// kName is the name in its schema, and kShown the one that errors give it.
template <Name kName, Name kShown, typename Signature>
struct Operator;

template <Name kName, Name kShown, typename Result, typename... Arguments>
struct Operator<kName, kShown, Result(Arguments...)> {
  static constexpr const char* kQualifiedName = kName.text;
  static constexpr const char* kShownName = kShown.text;

  // Calls it through the dispatcher, so that every mode applies.
  static Result call(Arguments... arguments) {
    static const auto op = c10::Dispatcher::singleton()
                               .findSchemaOrThrow(kName.text, "")
                               .template typed<Result(Arguments...)>();
    return op.call(arguments...);
  }

  // Its kernel for autograd, which gives the result a backward that raises.
  static Result forward_only(Arguments... arguments) {
    const auto compute = [&] {
      const at::AutoDispatchBelowADInplaceOrView below;
      return call(arguments...);
    };
    GradInputs inputs(kShownName);
    (inputs.add(arguments), ...);
    if (inputs.empty()) return compute();
    return inputs.with_raising_backward(compute());
  }

  // Its kernel for autocast, which casts every tensor that is not in a list.
  template <c10::DeviceType kDevice>
  static Result autocast(Arguments... arguments) {
    const c10::impl::ExcludeDispatchKeyGuard below(
        at::autocast::get_autocast_dispatch_key_from_device_type(kDevice));
    const auto cast = [&]<typename Argument>(const Argument& each) -> Argument {
      if constexpr (std::is_same_v<Argument, Tensor>) {
        return autocast_tensor<kDevice>(each);
      } else if constexpr (std::is_same_v<Argument, std::optional<Tensor>>) {
        return each ? autocast_tensor<kDevice>(*each) : each;
      } else {
        return each;
      }
    };
    return call(cast(arguments)...);
  }
};

}  // namespace spmm::ops
