#include "ops/prepared/call.h"

#include <ATen/ExpandUtils.h>
#include <ATen/ops/_addmm_activation.h>
#include <ATen/ops/addmm.h>
#include <ATen/ops/matmul.h>

#include "kernels/prepared/costs.h"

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
  p.may_expand = plan_.may_repair;
  for (const PlannedLayout& planned : plan_.layouts) hold(planned);
  for (const auto& [layout, packed] : held_) {
    if (layout->inform != nullptr) layout->inform(p, packed);
  }
}

const Tensor* PreparedCall::tensors_of(const prepared::Layout& layout) const {
  for (const auto& [held, first_tensor] : plan_.layouts) {
    if (held.layout == &layout) return &args_.tensors[first_tensor];
  }
  return nullptr;
}

CsrArguments PreparedCall::csr_arguments() const {
  const Tensor* input = args_.input ? &input_ : nullptr;
  // With `linear`, the CSR product is the transpose of what `out` is to hold.
  const Extras extras{args_.extras.beta, args_.extras.alpha,
                      args_.linear ? Tensor() : args_.extras.out};
  if (const Tensor* a = tensors_of(prepared::kCsr)) {
    return {kPrepared, a[0],       a[1],        a[2],         b_,    args_.reduce,
            input,     args_.beta, args_.alpha, std::nullopt, extras};
  }
  return {kPrepared,    b_,    b_,         b_,          b_,
          args_.reduce, input, args_.beta, args_.alpha, MatrixSizes{args_.rows, plan_.nnz},
          extras};
}

// The kernels assume the sizes that a layout states, so those are checked here.
void PreparedCall::hold(const PlannedLayout& planned) {
  csr::Problem& p = csr_.problem();
  auto& [layout, packed] = held_.emplace_back(planned.held);
  if (layout == &prepared::kCsr) return;  // the problem describes its arrays already
  const std::optional<prepared::Sizes> sizes = layout->sizes(p, packed.numbers);
  const bool has_values = layout->parts.back().element == prepared::Element::kValue;
  TORCH_CHECK(sizes && (has_values ? held_.size() == 1 : held_[0].layout == &prepared::kCsr),
              kPrepared, ": the plan is damaged");
  for (size_t i = 0; i < layout->parts.size(); ++i) {
    const auto [name, element] = layout->parts[i];
    const Tensor& tensor = args_.tensors[planned.first_tensor + i];
    check_device(kPrepared, {"b", b_}, {"a", tensor});
    const bool is_value = element == prepared::Element::kValue;
    if (is_value) check_alike(kPrepared, {"b", b_}, {"a", tensor});
    TORCH_CHECK(tensor.numel() == sizes->at(i) && (is_value || tensor.scalar_type() == at::kInt),
                kPrepared, ": expected ", sizes->at(i), is_value ? "" : " int32", " ", name,
                ", but got ", tensor.scalar_type(), " of shape ", tensor.sizes());
    if (!is_aligned(tensor)) copies_.push_back(tensor.clone(at::MemoryFormat::Contiguous));
    packed.parts.at(i) = (is_aligned(tensor) ? tensor : copies_.back()).const_data_ptr();
  }
}

prepared::Choice PreparedCall::choose(KernelName forced) const {
  if (!forced) {
    const prepared::Choice choice =
        prepared::choose(csr_.problem(), {held_, plan_.may_expand}, device_);
    TORCH_CHECK(choice.path != nullptr, kPrepared, ": its layouts cannot run this product");
    return choice;
  }
  for (const prepared::Choice& choice : choices()) {
    if (choice.path->name == *forced) return choice;
  }
  TORCH_CHECK(false, kPrepared, ": path '", *forced, "' cannot run this product");
}

void PreparedCall::expand_into(const Tensor& slab, int64_t first, const Expand& expand) const {
  const prepared::Held& storage = held_.front();
  if (slab.numel() == 0) return;
  if (storage.layout == &prepared::kDense) {
    slab.copy_(args_.tensors[0].reshape({args_.rows, -1}).narrow(0, first, slab.size(0)));
  } else {
    expand(*storage.layout, product(storage), {slab.mutable_data_ptr(), first, slab.size(0)});
  }
}

void PreparedCall::for_slabs(const Expand& expand,
                             const std::function<void(const Tensor&, int64_t)>& use) const {
  if (held_.front().layout == &prepared::kDense) {
    return use(args_.tensors[0].reshape({args_.rows, args_.columns}), 0);
  }
  const int64_t step = std::min(prepared::slab_rows(csr_.problem()), args_.rows);
  const Tensor scratch = b_.new_empty({step, args_.columns});
  for (int64_t first = 0; first < args_.rows; first += step) {
    const Tensor slab = scratch.slice(0, 0, args_.rows - first);
    expand_into(slab, first, expand);
    use(slab, first);
  }
}

// The result has two dimensions with `linear`, and else as many as b.
Tensor PreparedCall::multiply_rows(const Tensor& dense, int64_t first) const {
  const csr::Problem& p = csr_.problem();
  const int64_t rows = dense.size(0);
  const Tensor left = args_.linear ? b_.t() : dense;
  const Tensor right = args_.linear ? dense.t() : b_;
  if (!args_.input) return activate(p.activation, at::matmul(left, right).contiguous());
  if (!args_.linear) {
    const Tensor all = args_.input->expand(output_shape()).reshape({p.batch, p.rows, p.width});
    const Tensor sums =
        all.narrow(1, first, rows)
            .baddbmm(left.expand({p.batch, -1, -1}), right.reshape({p.batch, p.inner, p.width}),
                     args_.beta, args_.alpha);
    at::DimVector shape(output_shape());
    shape[shape.size() - (b_.dim() == 1 ? 1 : 2)] = rows;
    return activate(p.activation, sums.contiguous()).view(shape);
  }
  const Tensor bias = rows == p.rows ? *args_.input : args_.input->narrow(0, first, rows);
  if (args_.alpha == 1 && args_.beta == 1 && adds_bias_apart(p.width, dense)) {
    return activate(p.activation, at::matmul(left, right).add_(bias));
  }
  // cuBLASLt fuses a bias and ReLU. Its GELU is only the approximate one.
  if (p.activation == Activation::kRelu) {
    return at::_addmm_activation(bias, left, right, args_.beta, args_.alpha);
  }
  return activate(p.activation, at::addmm(bias, left, right, args_.beta, args_.alpha));
}

Tensor PreparedCall::multiply_dense(const Expand& expand) const {
  if (csr_.output_is_empty()) return b_.new_empty(output_shape());
  const int64_t along = args_.linear || b_.dim() == 1 ? -1 : -2;
  Tensor out;
  for_slabs(expand, [&](const Tensor& slab, int64_t first) {
    const Tensor part = multiply_rows(slab, first);
    if (slab.size(0) == args_.rows) return void(out = part.view(output_shape()));
    if (first == 0) out = b_.new_empty(output_shape());
    const Tensor target = out.narrow(along, first, slab.size(0));
    target.copy_(part.view(target.sizes()));
  });
  return out;
}

Tensor vote_with(const Tensor& crow, const Tensor& col, const Tensor& kept, const Tensor& labels,
                 int64_t round, const std::function<void(const prepared::Voting&)>& run) {
  for (const Tensor* array : {&crow, &col, &kept, &labels}) {
    check_device(kPrepared, {"an array", *array}, {"the row pointers", crow});
    TORCH_CHECK(array->is_contiguous(), kPrepared, ": expected contiguous arrays to vote on");
  }
  TORCH_CHECK(labels.numel() > 0 && labels.numel() == crow.numel() - 1 && round >= 1 &&
                  round <= prepared::kMostRounds,
              kPrepared, ": cannot vote on ", labels.numel(), " labels in round ", round);
  Tensor offers = kept.clone();
  run({crow.const_data_ptr<int32_t>(), col.const_data_ptr<int32_t>(),
       checked_size(kPrepared, labels.numel()), static_cast<int>(round),
       kept.const_data_ptr<int64_t>(), offers.mutable_data_ptr<int64_t>(),
       labels.mutable_data_ptr<int32_t>()});
  return offers;
}

Tensor expand_rows(at::TensorList tensors, at::IntArrayRef plan, int64_t rows, int64_t columns,
                   int64_t first, int64_t count, const Expand& expand) {
  const auto values = std::ranges::find_if(tensors, &Tensor::is_floating_point);
  TORCH_CHECK(values != tensors.end() && first % prepared::kTileRows == 0 && first >= 0 &&
                  count >= 0 && first + count <= rows && columns <= csr::kMostExpandedColumns,
              kPrepared, ": cannot expand ", count, " rows from ", first);
  const Tensor b = values->new_empty({columns, 0});
  const PreparedArguments arguments{tensors, plan, rows, columns, b, "sum", false};
  PreparedCall call(arguments, {});
  Tensor out = values->new_empty({count, columns});
  const int64_t step = prepared::slab_rows(call.csr().problem());
  for (int64_t done = 0; done < count; done += step) {
    call.expand_into(out.slice(0, done, done + step), first + done, expand);
  }
  return out;
}

}  // namespace spmm::ops
