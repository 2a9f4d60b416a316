// The dense and tile-sparse operators that are the same on every device.
#include "ops/tile/call.h"

namespace spmm::ops {
namespace {

// A compiler cannot take a custom operator that returns its argument, so another does the writing.
Tensor& gemm_in_place(Tensor& c, const Tensor& a, const Tensor& b, const at::Scalar& alpha,
                      const at::Scalar& beta) {
  const c10::impl::ExcludeDispatchKeyGuard keeps_dtype(c10::autocast_dispatch_keyset);
  GradInputs inputs(GemmInto::kShownName);
  inputs.add(at::TensorList{c, a, b});
  if (inputs.empty()) {
    GemmInto::call(c, a, b, alpha, beta);
  } else {
    c.copy_(Gemm::call(a, b, c, alpha, beta));
  }
  return c;
}

std::vector<std::string> explain(const Tensor& w, const Tensor& a, bool is_gemm,
                                 at::OptionalIntArrayRef card, int64_t generation) {
  const MatrixProduct product = checked_tile_mm(w, a);
  if (!card) return {"aten", "the CPU uses PyTorch's own dense products"};
  const Gpu gpu = parse_gpu(product.op, *card);
  tile::Problem p = product.problem({});
  p.scans = !is_gemm;
  p.out_row_stride = p.width;
  const auto code = static_cast<int>(generation);
  if (const char* reason = tile::why_cublas(p, is_gemm, gpu, code)) return {"cublas", reason};
  const tile::Choice choice =
      choose_or_raise(product.op, std::nullopt, [&] { return tile::choose(p, gpu, code); });
  return {std::string(choice.name()), choice.describe(p)};
}

}  // namespace

TORCH_LIBRARY_IMPL(spmm, CompositeImplicitAutograd, m) {
  m.impl("gemm_", TORCH_FN(gemm_in_place));
  m.impl("_tile_explain", TORCH_FN(explain));
}

}  // namespace spmm::ops
