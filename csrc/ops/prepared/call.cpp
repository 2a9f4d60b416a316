#include "ops/prepared/call.h"

#include <ATen/ExpandUtils.h>
#include <ATen/ops/_addmm_activation.h>
#include <ATen/ops/addmm.h>
#include <ATen/ops/matmul.h>

#include "kernels/csr/shapes.h"

namespace spmm::ops {
namespace {

// Checks b, and with `linear` gives the result's shape.
at::DimVector checked_linear_shape(const PreparedArguments& args) {
  const Tensor& b = args.b;
  const int64_t columns = args.columns;
  TORCH_CHECK(b.dim() > 0 && b.size(args.linear || b.dim() == 1 ? -1 : -2) == columns, kPrepared,
              ": expected ", args.linear ? "the input to have " : "b to have ", columns,
              args.linear ? " features" : " rows", ", but got shape ", b.sizes());
  at::DimVector shape(b.sizes());
  shape.back() = args.rows;
  return shape;
}

Tensor arranged_input(const PreparedArguments& args, at::IntArrayRef linear_shape) {
  if (!args.input) return {};
  if (!args.linear) return *args.input;
  TORCH_CHECK(args.input->sizes() == linear_shape.slice(linear_shape.size() - 1), kPrepared,
              ": expected a bias of ", linear_shape.back(), " elements, but got shape ",
              args.input->sizes());
  return args.input->unsqueeze(1);
}

Plan checked_plan(const PreparedArguments& args) {
  Plan plan = Plan::read(args.plan);
  TORCH_CHECK(plan.tensors == args.tensors.size() && args.rows >= 0, kPrepared,
              ": expected the plan's ", plan.tensors, " tensors, but got ", args.tensors.size());
  return plan;
}

// Whether a kernel can read the tensor as it is.
bool is_readable(const Tensor& tensor, prepared::Element element, const Tensor& b) {
  const at::ScalarType dtype = element == prepared::Element::kValue ? b.scalar_type() : at::kInt;
  return tensor.scalar_type() == dtype && tensor.device() == b.device() && tensor.is_contiguous() &&
         reinterpret_cast<uintptr_t>(tensor.const_data_ptr()) % kVectorBytes == 0;
}

}  // namespace

PreparedCall::PreparedCall(const PreparedArguments& args, const prepared::Device& device)
    : args_(args),
      device_(device),
      plan_(checked_plan(args)),
      linear_shape_(checked_linear_shape(args)),
      b_(args.linear ? leading_as_rows(args.b).t() : args.b),
      input_(arranged_input(args, linear_shape_)),
      csr_(csr_arguments()) {
  csr::Problem& p = csr_.problem();
  TORCH_CHECK(p.rows == args.rows && p.shares_a(), kPrepared,
              ": expected the arrays of one matrix of ", args.rows, " rows");
  TORCH_CHECK(args.input || args.alpha == 1, kPrepared, ": expected an input where alpha is not 1");
  p.activation = parse_activation(kPrepared, args.activation);
  if (args.linear && p.width > 1) {
    p.out_row_stride = 1;
    p.out_col_stride = p.rows;
  }
  if (plan_.layouts[0].held.layout == &prepared::kDense) {
    check_alike(kPrepared, {"b", b_}, {"the matrix", args.tensors[0]});
  }
  for (const PlannedLayout& planned : plan_.layouts) hold_if_usable(planned);
}

const Tensor* PreparedCall::tensors_of(const prepared::Layout& layout) const {
  for (const auto& [held, first_tensor] : plan_.layouts) {
    if (held.layout == &layout) return &args_.tensors[first_tensor];
  }
  return nullptr;
}

CsrArguments PreparedCall::csr_arguments() const {
  const Tensor* input = args_.input ? &input_ : nullptr;
  if (const Tensor* a = tensors_of(prepared::kCsr)) {
    return {kPrepared, a[0], a[1], a[2], b_, args_.reduce, input, args_.beta, args_.alpha};
  }
  return {kPrepared,    b_,    b_,         b_,          b_,
          args_.reduce, input, args_.beta, args_.alpha, MatrixSizes{args_.rows, plan_.nnz}};
}

// A layout counts only if its sizes are those that the kernel will assume. An exported program may
// have been cast, or moved to a card with less shared memory, since it was packed.
void PreparedCall::hold_if_usable(const PlannedLayout& planned) {
  csr::Problem& p = csr_.problem();
  prepared::Held held = planned.held;
  const prepared::Layout& layout = *held.layout;
  if (&layout == &prepared::kCsr) {  // the problem describes its arrays already
    p.longest_row = std::clamp<int64_t>(held.packed.numbers[0], 0, p.nnz);
    return held_.push_back(held);
  }
  const std::optional<prepared::Sizes> sizes = layout.sizes(p, held.packed.numbers, device_);
  if (!sizes || (!layout.is_plain && plan_.dtype != p.dtype)) return;
  for (size_t i = 0; i < layout.parts.size(); ++i) {
    const Tensor& tensor = args_.tensors[planned.first_tensor + i];
    const bool readable = is_readable(tensor, layout.parts[i].element, b_);
    if (tensor.numel() != sizes->at(i) || !(readable || layout.is_plain)) return;
    if (readable) held.packed.parts.at(i) = tensor.const_data_ptr();
  }
  held_.push_back(held);
}

prepared::Choice PreparedCall::choose(KernelName forced) const {
  if (!forced) {
    const prepared::Choice choice = prepared::choose(csr_.problem(), held_, device_);
    TORCH_CHECK(choice.path != nullptr, kPrepared, ": its layouts cannot run this product");
    return choice;
  }
  for (const prepared::Held& each : held_) {
    for (const prepared::Path& path : each.layout->paths) {
      if (path.name == *forced && path.can_run(product(each))) return {&each, &path};
    }
  }
  TORCH_CHECK(false, kPrepared, ": path '", *forced, "' cannot run this product");
}

Tensor PreparedCall::finish(Tensor product) const {
  return activate(csr_.problem().activation, std::move(product)).view(output_shape());
}

Tensor PreparedCall::multiply_dense() const {
  // Autocast casts only the storage, and this may be a copy beside it.
  const Tensor dense = tensors_of(prepared::kDense)->to(b_.scalar_type());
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
  const Tensor product = multiply_on_cpu(csr_arguments(), std::nullopt);
  return finish(args_.linear ? product.t().contiguous() : product);
}

PanelParts pack_panel_with(
    const Tensor& crow, const Tensor& col, const Tensor& values, int64_t columns, int64_t capacity,
    at::IntArrayRef gpu,
    const std::function<void(const csr::Problem&, const csr::PanelShape&, int32_t*, void*)>& pack) {
  const CsrCall call({kPrepared, crow, col, values, values.new_empty({}).expand({columns})});
  const csr::Problem& p = call.problem();
  TORCH_CHECK(p.batch == 1 && capacity >= 0, kPrepared, ": expected one matrix and a capacity");
  std::optional<csr::PanelShape> shape = csr::panel_phases_for(p, parse_gpu(kPrepared, gpu));
  if (!shape || p.nnz == 0 || !csr::fits_32_bits(p))
    return {crow.new_empty({0}, at::kInt), crow.new_empty({0}, at::kInt), 0, 0};

  shape->capacity = std::min(capacity, csr::kMaxPanelCapacity);
  const int64_t slices = ceil_div(p.rows, csr::kSliceRows);
  const Tensor table = crow.new_zeros({slices, shape->table_words()}, at::kInt);
  const Tensor steps =
      crow.new_zeros({slices, shape->stored_steps(), csr::panel_step_bytes(p.dtype) / 4}, at::kInt);
  pack(p, *shape, table.mutable_data_ptr<int32_t>(), steps.mutable_data_ptr());
  return {table, steps, shape->phase_rows, shape->window};
}

}  // namespace spmm::ops
