#include "ops/prepared_call.h"

#include <ATen/Context.h>
#include <ATen/ExpandUtils.h>
#include <ATen/ops/_addmm_activation.h>
#include <ATen/ops/addmm.h>
#include <ATen/ops/gelu.h>
#include <ATen/ops/matmul.h>
#include <c10/util/accumulate.h>
#include <torch/library.h>

#include "kernels/csr/shapes.h"

namespace spmm::ops {
namespace {

constexpr std::array<std::string_view, 3> kActivationNames{"none", "relu", "gelu"};

// Checks b, and with `linear` gives the result's shape.
at::DimVector checked_linear_shape(const PreparedArguments& args) {
  TORCH_CHECK(args.plan.size() > kColumns && args.crow.dim() == 1 && args.col.dim() == 1 &&
                  args.values.dim() == 1,
              kPrepared, ": expected a plan and the arrays of one matrix");
  const Tensor& b = args.b;
  const int64_t columns = args.plan[kColumns];
  TORCH_CHECK(b.dim() > 0 && b.size(args.linear || b.dim() == 1 ? -1 : -2) == columns, kPrepared,
              ": expected ", args.linear ? "the input to have " : "b to have ", columns,
              args.linear ? " features" : " rows", ", but got shape ", b.sizes());
  at::DimVector shape(b.sizes());
  shape.back() = args.crow.size(0) - 1;
  return shape;
}

Tensor leading_as_columns(const Tensor& x) {
  if (x.dim() == 2) return x.t();
  return x.reshape({c10::multiply_integers(x.sizes().slice(0, x.dim() - 1)), x.size(-1)}).t();
}

Tensor arranged_input(const PreparedArguments& args, at::IntArrayRef linear_shape) {
  if (!args.input) return {};
  if (!args.linear) return *args.input;
  TORCH_CHECK(args.input->sizes() == linear_shape.slice(linear_shape.size() - 1), kPrepared,
              ": expected a bias of ", linear_shape.back(), " elements, but got shape ",
              args.input->sizes());
  return args.input->unsqueeze(1);
}

}  // namespace

PreparedCall::PreparedCall(const PreparedArguments& args, const std::optional<Gpu>& gpu)
    : args_(args),
      gpu_(gpu),
      linear_shape_(checked_linear_shape(args)),
      b_(args.linear ? leading_as_columns(args.b) : args.b),
      input_(arranged_input(args, linear_shape_)),
      csr_({kPrepared, args.crow, args.col, args.values, b_, args.reduce,
            args.input ? &input_ : nullptr, args.beta, args.alpha}) {
  csr::Problem& p = csr_.problem();
  TORCH_CHECK(args.input || args.alpha == 1, kPrepared, ": expected an input where alpha is not 1");
  p.activation = parse_name<Activation>(kPrepared, "activation", args.activation, kActivationNames);
  if (args.linear && p.width > 1) {
    p.out_row_stride = 1;
    p.out_col_stride = p.rows;
  }
  if (args.plan[kNumber] == kLayoutNumber && args.plan.size() == kPlanFields &&
      args.packed.size() == kPackedTensors) {
    find_layouts();
  }
}

bool PreparedCall::has(Packed which, at::ScalarType dtype, int64_t dims) const {
  const Tensor& tensor = args_.packed[which];
  return tensor.numel() > 0 && tensor.dim() == dims && tensor.scalar_type() == dtype &&
         tensor.device() == b_.device() && tensor.is_contiguous() &&
         reinterpret_cast<uintptr_t>(tensor.const_data_ptr()) % kVectorBytes == 0;
}

// A layout counts only if its sizes are those that the kernel will assume. An exported program may
// have been cast, or moved to a card with less shared memory, since it was packed.
void PreparedCall::find_layouts() {
  csr::Problem& p = csr_.problem();
  const at::TensorList packed = args_.packed;
  p.longest_row = std::clamp<int64_t>(args_.plan[kLongestRow], 0, p.nnz);
  layouts_.dense =
      packed[kDense].numel() > 0 && packed[kDense].sizes() == at::IntArrayRef{p.rows, p.inner};
  layouts_.tf32 =
      at::globalContext().float32Precision(at::Float32Backend::CUDA, at::Float32Op::MATMUL) ==
      at::Float32Precision::TF32;
  if (!gpu_ || args_.plan[kPackedDtype] != static_cast<int64_t>(p.dtype)) return;

  layouts_.tiles =
      element_bytes(p.dtype) == 2 && has(kTileStarts, at::kInt, 1) &&
      has(kTileEntries, at::kInt, 1) && packed[kTileEntries].numel() < int64_t{1} << 32 &&
      packed[kTileStarts].numel() ==
          ceil_div(p.rows, prepared::kTileRows) * ceil_div(p.inner, prepared::kTileColumns) + 1;

  std::optional<csr::PanelShape> panel = csr::panel_phases_for(p, *gpu_);
  if (!panel || panel->phase_rows != args_.plan[kPhaseRows] || !has(kPanelSteps, at::kInt, 2) ||
      !has(kPanelEntries, at::kInt, 3)) {
    return;
  }
  const int64_t slices = ceil_div(p.rows, 32);
  panel->capacity = packed[kPanelEntries].size(1) - csr::kPanelLookahead;
  if (packed[kPanelSteps].sizes() == at::IntArrayRef{slices, panel->phases} &&
      packed[kPanelEntries].size(0) == slices &&
      packed[kPanelEntries].size(2) == int64_t{16} * accumulator_bytes(p.dtype) &&
      panel->capacity <= csr::kMaxPanelCapacity) {
    layouts_.panel = panel;
  }
}

prepared::Path PreparedCall::choose(KernelName forced) const {
  if (!forced) return prepared::choose(csr_.problem(), layouts_, gpu_);
  const auto path = parse_name<prepared::Path>(kPrepared, "path", *forced, prepared::kPathNames);
  TORCH_CHECK(prepared::can_run(path, csr_.problem(), layouts_), kPrepared, ": path '", *forced,
              "' cannot run this product");
  return path;
}

Tensor PreparedCall::finish(Tensor product) const {
  if (csr_.problem().activation == Activation::kRelu) product.relu_();
  if (csr_.problem().activation == Activation::kGelu) at::gelu_(product);
  return product.view(output_shape());
}

Tensor PreparedCall::multiply_dense() const {
  const Tensor dense = args_.packed[kDense].to(b_.scalar_type());  // autocast may have changed it
  const Tensor left = args_.linear ? b_.t() : dense;
  const Tensor right = args_.linear ? dense.t() : b_;
  if (!args_.input) return finish(at::matmul(left, right).contiguous());
  if (right.dim() == 2) {
    // cuBLASLt fuses a bias and ReLU. Its GELU is only the approximate one.
    if (csr_.problem().activation == Activation::kRelu && args_.linear) {
      return at::_addmm_activation(*args_.input, left, right, args_.beta, args_.alpha)
          .view(output_shape());
    }
    return finish(at::addmm(*args_.input, left, right, args_.beta, args_.alpha).contiguous());
  }
  const csr::Problem& p = csr_.problem();
  const Tensor input = args_.input->expand(output_shape()).reshape({p.batch, p.rows, p.width});
  return finish(input.baddbmm(left.expand({p.batch, -1, -1}),
                              right.reshape({p.batch, p.inner, p.width}), args_.beta, args_.alpha));
}

Tensor PreparedCall::multiply_csr_on_cpu() const {
  const PreparedArguments& a = args_;
  const Tensor product = multiply_on_cpu({kPrepared, a.crow, a.col, a.values, b_, a.reduce,
                                          a.input ? &input_ : nullptr, a.beta, a.alpha},
                                         std::nullopt);
  return finish(a.linear ? product.t().contiguous() : product);
}

namespace {

Tensor multiply(const Tensor& crow, const Tensor& col, const Tensor& values, at::TensorList packed,
                at::IntArrayRef plan, const Tensor& b, const std::optional<Tensor>& input,
                double beta, double alpha, std::string_view reduce, std::string_view activation,
                bool linear, KernelName path) {
  const PreparedArguments arguments{crow,   col,    values, packed, plan,  b,
                                    reduce, linear, input,  beta,   alpha, activation};
  const PreparedCall call(arguments, std::nullopt);
  return call.choose(path) == prepared::Path::kDense ? call.multiply_dense()
                                                     : call.multiply_csr_on_cpu();
}

std::vector<std::string> explain(const Tensor& crow, const Tensor& col, const Tensor& values,
                                 at::TensorList packed, at::IntArrayRef plan, const Tensor& b,
                                 std::string_view reduce, bool linear,
                                 at::OptionalIntArrayRef card) {
  const std::optional<Gpu> gpu = card ? std::optional(parse_gpu(kPrepared, *card)) : std::nullopt;
  const PreparedArguments arguments{crow, col, values, packed, plan, b, reduce, linear};
  PreparedCall call(arguments, gpu);
  const csr::Problem& p = call.csr().problem();
  if (call.csr().output_is_empty()) return {"none", "the result is empty"};

  std::string reason = "the expected microseconds are";
  for (size_t i = 0; i < prepared::kPathNames.size(); ++i) {
    const auto path = static_cast<prepared::Path>(i);
    if (!prepared::can_run(path, p, call.layouts())) continue;
    reason += c10::str(i > 0 ? ", " : " ", prepared::kPathNames.at(i), " ",
                       std::llround(prepared::expected_time(path, p, call.layouts(), gpu)));
  }
  const prepared::Path path = call.choose(std::nullopt);
  if (path != prepared::Path::kCsr || !gpu)
    return {std::string(prepared::kPathNames.at(static_cast<size_t>(path))), reason};
  const csr::Choice choice =
      choose_or_raise(kPrepared, std::nullopt, [&] { return csr::choose(p, *gpu); });
  return {std::string(choice.name()), reason + "; " + choice.describe(p)};
}

}  // namespace

TORCH_LIBRARY_IMPL(spmm, CPU, m) { m.impl("_prepared_mm", TORCH_FN(multiply)); }

TORCH_LIBRARY_IMPL(spmm, CompositeImplicitAutograd, m) {
  m.impl("_prepared_explain", TORCH_FN(explain));
}

}  // namespace spmm::ops
