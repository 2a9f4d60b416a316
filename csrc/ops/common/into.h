// What a solver's loop needs of a product: a result in the caller's tensor, and factors that stay
// on the device.
#pragma once

#include <c10/util/FunctionRef.h>

#include "ops/common/arguments.h"

namespace spmm::ops {

using MaybeTensor = std::optional<Tensor>;

// Any of these may be undefined.
struct Extras {
  Tensor beta;  // one accumulator on the GPU, in place of the number
  Tensor alpha;
  Tensor out;  // contiguous, and apart from every operand unless it is `input` itself

  bool has_out(at::IntArrayRef shape) const { return out.defined() && out.sizes() == shape; }

  // `out` if it has that shape, and else a new tensor with the dtype and device of `like`.
  Tensor output(at::IntArrayRef shape, const Tensor& like) const {
    return has_out(shape) ? out : like.new_empty(shape);
  }
};

// A factor that is given as a number, or as a tensor that takes its place.
struct Factor {
  Factor(const char* op, const char* name, double given, const MaybeTensor& tensor,
         const Tensor& b);

  double number;  // NaN where only the device knows it
  Tensor on_device;
};

// Calls `multiply` with `out`, or with an undefined tensor where kernels may not write straight
// into that. A result that lies elsewhere is copied in; or returned, if `out` is undefined. `reads`
// has the operands but b and `input`.
Tensor write_into(const char* op, const Tensor& out, const Tensor& b, const MaybeTensor& input,
                  std::initializer_list<at::TensorList> reads,
                  c10::function_ref<Tensor(const Tensor&)> multiply);

// Raises unless `out` has the result's shape, dtype and device.
void copy_into(const char* op, const Tensor& out, const Tensor& result);

// The form of the operator `Plain` that writes into a first argument, and returns nothing.
template <Name kName, typename Plain>
struct Into;

template <Name kName, Name kPlain, Name kShown, typename... Arguments>
struct Into<kName, Operator<kPlain, kShown, Tensor(Arguments...)>>
    : Operator<kName, kShown, void(const Tensor&, Arguments...)> {
  // Its kernel for autograd. Where a gradient is wanted, a copy hands `out` a backward that raises.
  static void forward_only(const Tensor& out, Arguments... arguments) {
    GradInputs inputs(kShown.text);
    inputs.add(out);
    (inputs.add(arguments), ...);
    if (!inputs.empty()) {
      const c10::impl::ExcludeDispatchKeyGuard keeps_dtype(c10::autocast_dispatch_keyset);
      using Plain = Operator<kPlain, kShown, Tensor(Arguments...)>;
      return copy_into(kShown.text, out, Plain::call(arguments...));
    }
    const at::AutoDispatchBelowADInplaceOrView below;
    Into::call(out, arguments...);
  }
};

// The kernels of both forms, from one function whose first argument is `out` or undefined.
template <auto kRun>
struct BothForms;

template <typename... Arguments, Tensor (*kRun)(const Tensor&, Arguments...)>
struct BothForms<kRun> {
  static Tensor plain(Arguments... arguments) { return kRun(Tensor(), arguments...); }
  static void into(const Tensor& out, Arguments... arguments) { kRun(out, arguments...); }
};

}  // namespace spmm::ops
