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

#include "ops/forward_only.h"

namespace spmm::ops {

using at::Tensor;
using KernelName = std::optional<std::string_view>;

template <size_t N>
struct Name {
  char text[N]{};

  constexpr Name(const char (&name)[N]) { std::copy_n(name, N, text); }
};

// kShown is what errors call it.
template <Name kName, Name kShown, typename Signature>
struct Operator;

template <Name kName, Name kShown, typename Result, typename... Arguments>
struct Operator<kName, kShown, Result(Arguments...)> {
  static constexpr const char* kQualifiedName = kName.text;
  static constexpr const char* kShownName = kShown.text;

  // Through the dispatcher.
  static Result call(Arguments... arguments) {
    static const auto op = c10::Dispatcher::singleton()
                               .findSchemaOrThrow(kName.text, "")
                               .template typed<Result(Arguments...)>();
    return op.call(arguments...);
  }

  static void register_autograd(torch::Library& m) { m.impl(kName.text, TORCH_FN(forward_only)); }

  template <c10::DeviceType kDevice>
  static void register_autocast(torch::Library& m) {
    m.impl(kName.text, TORCH_FN(autocast<kDevice>));
  }

 private:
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

  // Casts as torch.mm does: to the context's dtype, leaving float64 alone. Autocast's cache is not
  // used, as it misses changes to a weight.
  template <c10::DeviceType kDevice>
  static Result autocast(Arguments... arguments) {
    const c10::impl::ExcludeDispatchKeyGuard below(
        at::autocast::get_autocast_dispatch_key_from_device_type(kDevice));
    const auto tensor = [](const Tensor& each) {
      return at::autocast::is_eligible(each, kDevice)
                 ? each.to(at::autocast::get_autocast_dtype(kDevice))
                 : each;
    };
    const auto cast = [&]<typename Argument>(const Argument& each) -> Argument {
      if constexpr (std::is_same_v<Argument, Tensor>) {
        return tensor(each);
      } else if constexpr (std::is_same_v<Argument, std::optional<Tensor>>) {
        return each ? tensor(*each) : each;
      } else {
        return each;
      }
    };
    return call(cast(arguments)...);
  }
};

}  // namespace spmm::ops
