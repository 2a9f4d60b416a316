#include "ops/common/into.h"

#include <ATen/MemoryOverlap.h>

#include <cmath>

namespace spmm::ops {

Factor::Factor(const char* op, const char* name, double given, const MaybeTensor& tensor,
               const Tensor& b)
    : number(given) {
  if (!tensor) return;
  TORCH_CHECK(tensor->numel() == 1 && !tensor->is_complex(), op, ": expected ", name,
              " to be one real number, but got ", tensor->scalar_type(), " of shape ",
              tensor->sizes());
  if (tensor->is_cpu()) {
    number = tensor->item<double>();
    return;
  }
  check_device(op, {name, *tensor}, {"b", b});
  number = NAN;
  on_device = tensor->to(b.scalar_type() == at::kDouble ? at::kDouble : at::kFloat);
}

Tensor write_into(const char* op, const Tensor& out, const Tensor& b, const MaybeTensor& input,
                  std::initializer_list<at::TensorList> reads,
                  c10::function_ref<Tensor(const Tensor&)> multiply) {
  if (!out.defined()) return multiply(out);
  check_alike(op, {"out", out}, {"b", b});
  out.unsafeGetTensorImpl()->bump_version();
  const c10::impl::ExcludeDispatchKeyGuard keeps_dtype(c10::autocast_dispatch_keyset);
  const auto overlaps = [&](const Tensor& each) {
    return each.defined() && may_overlap(each, out);
  };
  // Each element of `input` is read by the thread that then writes the result's.
  const bool suits_input = !input || !overlaps(*input) ||
                           (input->const_data_ptr() == out.const_data_ptr() &&
                            input->sizes() == out.sizes() && input->is_contiguous());
  bool is_direct = out.is_contiguous() && suits_input && !overlaps(b);
  for (const at::TensorList some : reads) is_direct &= std::ranges::none_of(some, overlaps);
  const Tensor result = multiply(is_direct ? out : Tensor());
  if (!result.is_same(out)) copy_into(op, out, result);
  return out;
}

void copy_into(const char* op, const Tensor& out, const Tensor& result) {
  check_dense(op, {"out", out});
  check_alike(op, {"out", out}, {"the result", result});
  TORCH_CHECK(out.sym_sizes() == result.sym_sizes(), op,
              ": expected out to have the result's shape ", result.sym_sizes(), ", but got ",
              out.sym_sizes());
  TORCH_CHECK(at::has_internal_overlap(out) != at::MemOverlap::Yes, op,
              ": expected each element of out to have its own memory, but got strides ",
              out.sym_strides());
  out.copy_(result);
}

}  // namespace spmm::ops
