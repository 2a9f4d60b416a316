#include "ops/routing/product.h"

#include <ATen/ExpandUtils.h>
#include <ATen/MemoryOverlap.h>

#include "kernels/layouts/bsr.h"
#include "ops/layouts/operand.h"

namespace spmm::ops::routing {
namespace {

using c10::DispatchKey;
using c10::DispatchKeySet;

using LayoutProduct = Operator<"spmm::_layout_product", "torch_spmm.enable",
                               Tensor(const Tensor& a, const Tensor& b, const MaybeTensor& input,
                                      double beta, double alpha, const MaybeTensor& beta_tensor,
                                      const MaybeTensor& alpha_tensor, std::string_view reduce)>;
using LayoutProductInto = Into<"spmm::_layout_product_into", LayoutProduct>;

#ifdef SPMM_WITH_CUDA
constexpr bool kHasCuda = true;
#else
constexpr bool kHasCuda = false;
#endif

bool has_only(DispatchKeySet keys, DispatchKeySet allowed) {
  return (keys - allowed).highestFunctionalityKey() == DispatchKey::Undefined;
}

// A dispatch mode, a tracer or a functorch transform expects to see PyTorch's operators.
bool is_observed() {
  const c10::impl::LocalDispatchKeySet local = c10::impl::tls_local_dispatch_key_set();
  return !has_only(local.included_ - local.excluded_, c10::default_included_set);
}

// Whether it has the dtype and device of `like`, and is no subclass, wrapper, named tensor, lazy
// negation or dual number.
bool is_plain(const Tensor& tensor, const Tensor& like) {
  constexpr DispatchKeySet kUsual =
      DispatchKeySet({DispatchKey::Dense, DispatchKey::Sparse, DispatchKey::SparseCsr}) |
      c10::autograd_dispatch_keyset_with_ADInplaceOrView | c10::autocast_dispatch_keyset;
  return tensor.defined() && has_only(tensor.key_set(), kUsual) && tensor.dtype() == like.dtype() &&
         tensor.device() == like.device() && !tensor._fw_grad(0).defined();
}

bool is_dense(const Tensor& tensor) { return tensor.layout() == at::kStrided; }

bool is_real(const at::Scalar& factor) {
  return factor.isFloatingPoint() || factor.isIntegral(/*includeBool=*/false);
}

bool is_half(const Tensor& tensor) {
  return tensor.scalar_type() == at::kHalf || tensor.scalar_type() == at::kBFloat16;
}

bool supports_operands(const Product& p) {
  const Tensor& a = p.a;
  const Tensor& b = p.b;
  if (!is_plain(a, a) || !is_plain(b, a) || is_dense(a) == is_dense(b)) return false;
  if (!a.is_cpu() && !(kHasCuda && a.is_cuda())) return false;
  if (!is_half(a) && a.scalar_type() != at::kFloat && a.scalar_type() != at::kDouble) return false;
  if (a.dim() != 2 || b.dim() != p.b_dims || a.size(1) != b.size(0)) return false;
  // With COO on the right, PyTorch's mm transposes both sides and comes back here through addmm,
  // which gives its result the column-major strides that it has without us.
  if (b.layout() == at::kSparse) return false;
  const Tensor& sparse = is_dense(a) ? b : a;
  return sparse.dense_dim() == 0 && a.numel() > 0 && b.numel() > 0 && sparse._nnz() > 0;
}

bool supports_result(const Product& p) {
  at::DimVector shape(p.b.sizes());
  shape[0] = p.a.size(0);
  const auto suits = [&](const Tensor& each) { return is_plain(each, p.a) && is_dense(each); };
  if (p.input && !(suits(*p.input) && at::is_expandable_to(p.input->sizes(), shape))) return false;
  if (p.out && !(suits(*p.out) && p.out->sizes().equals(shape) &&
                 at::has_internal_overlap(*p.out) != at::MemOverlap::Yes)) {
    return false;
  }
  // With an alpha of 0, whether a NaN in the product shows depends on PyTorch's back end.
  return is_real(p.beta) && is_real(p.alpha) && p.alpha.toDouble() != 0;
}

// What the speed of a product depends on.
struct Features {
  explicit Features(const Product& p)
      : is_on_right(is_dense(p.a)),
        sparse(is_on_right ? p.b : p.a),
        width(is_on_right     ? p.a.size(0)
              : p.b_dims == 2 ? p.b.size(1)
                              : 1) {}

  // Whether a compressed operand is stored along the wrong side, so that every call sorts it.
  bool needs_sort() const {
    return is_on_right == (sparse.layout() == at::kSparseCsr || sparse.layout() == at::kSparseBsr);
  }

  bool is_on_right;
  const Tensor& sparse;
  int64_t width;  // the number of vectors that the sparse operand multiplies
};

// The ratios are PyTorch's time over ours, for real matrices on one core of a Zen 3.
bool is_faster_on_cpu(const Product& p) {
  const Features f(p);
  const int64_t entries = f.sparse._nnz();
  // The passes over the dense operand and the result cost as much for few entries as for many.
  const int64_t entries_per_line = entries / (f.sparse.size(0) + f.sparse.size(1));
  if (f.sparse.layout() == at::kSparse) {
    // PyTorch's sort is a radix sort from this size on. Above it we run at 1.2x to 4x, and below it
    // at 0.3x to 0.9x.
    constexpr int64_t kRadixSort = 32'768;
    const bool repays_sort = f.width >= 32 && entries >= kRadixSort;
    return entries_per_line >= 1 && (f.sparse.is_coalesced() || repays_sort);
  }
  if (has_blocks(f.sparse)) return false;  // 0.02x to 0.96x
  // In half precision PyTorch has only its reductions, which are 10% ahead on short, wide rows.
  if (is_half(f.sparse)) return p.reduce == "sum" || f.width < 64 || entries_per_line >= 16;
  if (f.needs_sort()) return false;  // 0.6x to 0.96x
  // 32 columns of float32 run at 1.1x to 2.7x, and 8 at 0.75x to 1.3x.
  if (f.width * f.sparse.element_size() < 128) return false;
  // With few entries, we run at down to 0.35x on the right, where we transpose twice, and at 0.8x
  // in place, where PyTorch has no result to clear.
  return entries_per_line >= 8 || !(f.is_on_right || p.out);
}

// The ratios are from an H100. PyTorch also sorts whatever we must sort.
bool is_faster_on_gpu(const Product& p) {
  const Features f(p);
  if (!has_blocks(f.sparse)) return true;
  if (f.needs_sort() || p.b_dims == 1) return false;
  const Tensor values = compressed_arrays(f.sparse).values;
  const bool suits_tensor_cores = is_half(values) && values.size(-2) % layouts::kSlice == 0 &&
                                  values.size(-1) % layouts::kSlice == 0 && f.width % 8 == 0;
  // Other blocks are converted to CSR. With 1.7 million entries that runs at 2x for 256 columns,
  // and at 0.4x to 0.6x for 4096, where PyTorch's kernel fills the card.
  return suits_tensor_cores || (f.width <= 256 && values.numel() <= 1 << 21);
}

Tensor multiply(const Product& p) {
  const double beta = p.beta.toDouble();
  const double alpha = p.alpha.toDouble();
  const MaybeTensor input = p.input && (beta != 0 || alpha != 1) ? *p.input : MaybeTensor();
  if (!p.out) return LayoutProduct::call(p.a, p.b, input, beta, alpha, {}, {}, p.reduce);
  LayoutProductInto::call(*p.out, p.a, p.b, input, beta, alpha, {}, {}, p.reduce);
  return *p.out;
}

}  // namespace

Tensor try_multiply(const Product& p) {
  if (is_observed() || !supports_operands(p) || !supports_result(p)) return {};
  const c10::impl::ExcludeDispatchKeyGuard below(
      c10::autograd_dispatch_keyset_with_ADInplaceOrView | c10::autocast_dispatch_keyset);
  const at::NoGradGuard no_grad;
  if (!(p.a.is_cpu() ? is_faster_on_cpu : is_faster_on_gpu)(p)) return {};
  if (!p.a.is_cpu() || p.a.layout() != at::kSparse) return multiply(p);
  // We check these coordinates before we write anything. PyTorch has its own errors for bad ones,
  // and is right on a tensor that is wrongly marked as coalesced.
  try {
    return multiply(p);
  } catch (const c10::Error&) {
    return {};
  }
}

}  // namespace spmm::ops::routing
