// How the plain-array operators behave under autograd and autocast.
#include <ATen/autocast_mode.h>
#include <ATen/core/LegacyTypeDispatch.h>
#include <torch/library.h>

#include "ops/csr_ops.h"
#include "ops/forward_only.h"

namespace spmm::ops {
namespace {

Tensor mm_autograd(const Tensor& crow, const Tensor& col, const Tensor& values, const Tensor& b,
                   std::string_view reduce, KernelName kernel) {
  const auto compute = [&] {
    const at::AutoDispatchBelowADInplaceOrView below;
    return csr_mm_arrays(crow, col, values, b, reduce, kernel);
  };
  if (!any_requires_grad(kMm, {&values, &b})) return compute();
  return with_raising_backward(kMm, {values, b}, compute);
}

Tensor addmm_autograd(const Tensor& input, const Tensor& crow, const Tensor& col,
                      const Tensor& values, const Tensor& b, const at::Scalar& beta,
                      const at::Scalar& alpha) {
  const auto compute = [&] {
    const at::AutoDispatchBelowADInplaceOrView below;
    return csr_addmm_arrays(input, crow, col, values, b, beta, alpha);
  };
  if (!any_requires_grad(kAddmm, {&input, &values, &b})) return compute();
  return with_raising_backward(kAddmm, {input, values, b}, compute);
}

Tensor prepared_autograd(const Tensor& crow, const Tensor& col, const Tensor& values,
                         at::TensorList packed, at::IntArrayRef plan, const Tensor& b,
                         const std::optional<Tensor>& input, double beta, double alpha,
                         std::string_view reduce, std::string_view activation, bool linear,
                         KernelName path) {
  const auto compute = [&] {
    const at::AutoDispatchBelowADInplaceOrView below;
    return prepared_mm(crow, col, values, packed, plan, b, input, beta, alpha, reduce, activation,
                       linear, path);
  };
  const Tensor& added = input ? *input : b;
  if (!any_requires_grad(kPrepared, {&added, &values, &b})) return compute();
  return with_raising_backward(kPrepared, {added, values, b}, compute);
}

// Casts as torch.mm does: to the context's dtype, leaving float64 alone. Autocast's cache is not
// used, as it misses changes to a weight.
template <c10::DeviceType kDevice>
struct Autocast {
  static Tensor cast(const Tensor& tensor) {
    if (!at::autocast::is_eligible(tensor, kDevice)) return tensor;
    return tensor.to(at::autocast::get_autocast_dtype(kDevice));
  }

  static c10::DispatchKey key() {
    return at::autocast::get_autocast_dispatch_key_from_device_type(kDevice);
  }

  static Tensor mm(const Tensor& crow, const Tensor& col, const Tensor& values, const Tensor& b,
                   std::string_view reduce, KernelName kernel) {
    const c10::impl::ExcludeDispatchKeyGuard below(key());
    return csr_mm_arrays(crow, col, cast(values), cast(b), reduce, kernel);
  }

  static Tensor addmm(const Tensor& input, const Tensor& crow, const Tensor& col,
                      const Tensor& values, const Tensor& b, const at::Scalar& beta,
                      const at::Scalar& alpha) {
    const c10::impl::ExcludeDispatchKeyGuard below(key());
    return csr_addmm_arrays(cast(input), crow, col, cast(values), cast(b), beta, alpha);
  }

  static Tensor prepared(const Tensor& crow, const Tensor& col, const Tensor& values,
                         at::TensorList packed, at::IntArrayRef plan, const Tensor& b,
                         const std::optional<Tensor>& input, double beta, double alpha,
                         std::string_view reduce, std::string_view activation, bool linear,
                         KernelName path) {
    const c10::impl::ExcludeDispatchKeyGuard below(key());
    return prepared_mm(crow, col, cast(values), packed, plan, cast(b), input ? cast(*input) : input,
                       beta, alpha, reduce, activation, linear, path);
  }

  static void register_in(torch::Library& m) {
    m.impl("csr_mm_arrays", &mm);
    m.impl("csr_addmm_arrays", &addmm);
    m.impl("_prepared_mm", &prepared);
  }
};

}  // namespace

TORCH_LIBRARY_IMPL(spmm, Autograd, m) {
  m.impl("csr_mm_arrays", TORCH_FN(mm_autograd));
  m.impl("csr_addmm_arrays", TORCH_FN(addmm_autograd));
  m.impl("_prepared_mm", TORCH_FN(prepared_autograd));
}

TORCH_LIBRARY_IMPL(spmm, AutocastCPU, m) { Autocast<c10::DeviceType::CPU>::register_in(m); }

TORCH_LIBRARY_IMPL(spmm, AutocastCUDA, m) { Autocast<c10::DeviceType::CUDA>::register_in(m); }

}  // namespace spmm::ops
