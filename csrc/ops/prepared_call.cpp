#include "ops/prepared_call.h"

#include <ATen/ExpandUtils.h>
#include <ATen/ops/_addmm_activation.h>
#include <ATen/ops/addmm.h>
#include <ATen/ops/matmul.h>

#include "kernels/csr/shapes.h"

namespace spmm::ops {
namespace {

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

Tensor arranged_input(const PreparedArguments& args, at::IntArrayRef linear_shape) {
  if (!args.input) return {};
  if (!args.linear) return *args.input;
  TORCH_CHECK(args.input->sizes() == linear_shape.slice(linear_shape.size() - 1), kPrepared,
              ": expected a bias of ", linear_shape.back(), " elements, but got shape ",
              args.input->sizes());
  return args.input->unsqueeze(1);
}

}  // namespace

PreparedCall::PreparedCall(const PreparedArguments& args, const std::optional<Gpu>& gpu,
                           int generation)
    : args_(args),
      gpu_(gpu),
      linear_shape_(checked_linear_shape(args)),
      b_(args.linear ? leading_as_rows(args.b).t() : args.b),
      input_(arranged_input(args, linear_shape_)),
      csr_({kPrepared, args.crow, args.col, args.values, b_, args.reduce,
            args.input ? &input_ : nullptr, args.beta, args.alpha}) {
  csr::Problem& p = csr_.problem();
  TORCH_CHECK(args.input || args.alpha == 1, kPrepared, ": expected an input where alpha is not 1");
  p.activation = parse_activation(kPrepared, args.activation);
  if (args.linear && p.width > 1) {
    p.out_row_stride = 1;
    p.out_col_stride = p.rows;
  }
  layouts_.generation = generation;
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
  layouts_.tf32 = allows_tf32();
  if (!gpu_ || args_.plan[kPackedDtype] != static_cast<int64_t>(p.dtype)) return;

  layouts_.panel = find_panel();
  if (layouts_.generation < tile::kAmpere) return;
  layouts_.split = layouts_.dense && has(kDense, at::kFloat, 2) && p.dtype == DType::kFloat32;
  const bool is_half = element_bytes(p.dtype) == 2;
  const int64_t tiles =
      ceil_div(p.rows, prepared::kTileRows) * ceil_div(p.inner, prepared::kTileColumns);
  layouts_.tiles = is_half && has(kTileStarts, at::kInt, 1) && has(kTileEntries, at::kInt, 1) &&
                   packed[kTileEntries].numel() < int64_t{1} << 32 &&
                   packed[kTileStarts].numel() == tiles + 1;
  const int64_t kept = tiles * prepared::kTileRows * prepared::kTileColumns / 2;
  layouts_.two_of_four =
      is_half && has(kTwoOfFourValues, b_.scalar_type(), 1) && has(kTwoOfFourPlaces, at::kInt, 1) &&
      packed[kTwoOfFourValues].numel() == kept && packed[kTwoOfFourPlaces].numel() * 16 == kept;
  layouts_.blocks = count_blocks();
}

std::optional<csr::PanelShape> PreparedCall::find_panel() const {
  const csr::Problem& p = csr_.problem();
  if (!has(kPanelTable, at::kInt, 2) || !has(kPanelSteps, at::kInt, 3)) return std::nullopt;
  std::optional<csr::PanelShape> panel = csr::panel_phases_for(p, *gpu_);
  if (!panel || panel->phase_rows != args_.plan[kPhaseRows] || panel->window < args_.plan[kWindow])
    return std::nullopt;
  const Tensor& steps = args_.packed[kPanelSteps];
  const int64_t slices = ceil_div(p.rows, csr::kSliceRows);
  panel->capacity = steps.size(1) - 1;
  const bool fits =
      args_.packed[kPanelTable].sizes() == at::IntArrayRef{slices, panel->table_words()} &&
      steps.size(0) == slices && steps.size(2) * 4 == csr::panel_step_bytes(p.dtype) &&
      panel->capacity <= csr::kMaxPanelCapacity;
  return fits ? panel : std::nullopt;
}

int64_t PreparedCall::count_blocks() const {
  const csr::Problem& p = csr_.problem();
  const Tensor& rows = args_.packed[kBlockRows];
  if (!has(kBlockRows, b_.scalar_type(), 2)) return 0;
  const int64_t groups = ceil_div(p.rows, tile::kGroupColumns);
  const bool fits = rows.size(0) < tile::kMaxSize && rows.size(1) == tile::kBlock &&
                    has(kBlockWords, at::kInt, 2) && has(kBlockStarts, at::kInt, 1) &&
                    args_.packed[kBlockWords].sizes() ==
                        at::IntArrayRef{groups, ceil_div(p.inner, tile::kBlock)} &&
                    args_.packed[kBlockStarts].numel() == groups * tile::kStrips;
  return fits ? rows.size(0) / tile::kBlock : 0;
}

tile::Problem PreparedCall::tile_problem(prepared::Path path) const {
  tile::Problem t = prepared::transposed(csr_.problem(), layouts_);
  if (path == prepared::Path::kSplit) {
    t.a = {args_.packed[kDense].const_data_ptr(), 0, 1, t.inner};
    return t;
  }
  t.a = {args_.packed[kBlockRows].const_data_ptr(), 0, 1, tile::kBlock};
  t.live = static_cast<const uint32_t*>(args_.packed[kBlockWords].const_data_ptr());
  t.strip_starts = args_.packed[kBlockStarts].const_data_ptr<int32_t>();
  t.packed_columns = static_cast<int>(layouts_.blocks * tile::kBlock);
  return t;
}

prepared::Path PreparedCall::choose(KernelName forced) const {
  if (!forced) return prepared::choose(csr_.problem(), layouts_, gpu_);
  const auto path = parse_name<prepared::Path>(kPrepared, "path", *forced, prepared::kPathNames);
  TORCH_CHECK(prepared::can_run(path, csr_.problem(), layouts_), kPrepared, ": path '", *forced,
              "' cannot run this product");
  return path;
}

Tensor PreparedCall::finish(Tensor product) const {
  return activate(csr_.problem().activation, std::move(product)).view(output_shape());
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

}  // namespace spmm::ops
