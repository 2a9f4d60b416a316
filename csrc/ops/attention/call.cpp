#include "ops/attention/call.h"

#include <ATen/ops/arange.h>

#include <algorithm>
#include <cmath>

#include "ops/common/arguments.h"

namespace spmm::ops {
namespace {

using attention::Heads;
using attention::Score;

// Builds a problem. Operands have a dimension of heads or lack it, all alike.
class AttentionCall {
 public:
  // `like` is [K, features] or [K, heads, features].
  AttentionCall(const char* op, const Tensor& crow, const Tensor& col, Named like)
      : op_(op), like_(like) {
    check_index_arrays(op, crow, col);
    check_device(op, like, {"a", crow});
    TORCH_CHECK(crow.dim() == 1 && col.dim() == 1, op,
                ": expected the arrays of one matrix, but got shapes ", crow.sizes(), " and ",
                col.sizes());
    TORCH_CHECK(like.tensor.dim() == 2 || like.tensor.dim() == 3, op, ": expected ", like.name,
                " to be [rows, features] or [rows, heads, features], but got shape ",
                like.tensor.sizes());
    csr::Problem& a = problem.pattern;
    a.dtype = parse_dtype(op, like.name, like.tensor);
    a.rows = checked_size(op, crow.size(0) - 1);
    a.inner = checked_size(op, like.tensor.size(0));
    a.nnz = col.size(0);
    TORCH_CHECK(a.nnz == 0 || (a.rows > 0 && a.inner > 0), op, ": expected no entries in a ",
                a.rows, " x ", a.inner, " matrix, but got ", a.nnz);
    if (crow.is_cuda() && checks_invariants()) {
      validate_indices(op, crow, col, a.inner);
    }
    a.crow = indices_of(held_.emplace_back(crow.contiguous()));
    a.col = indices_of(held_.emplace_back(col.contiguous()));
    problem.heads = has_heads() ? checked_size(op, like.tensor.size(1)) : 1;
  }

  // [rows, heads, features], without the sizes that are not given.
  at::DimVector shape(std::optional<int64_t> rows, std::optional<int64_t> features) const {
    at::DimVector sizes;
    if (rows) sizes.push_back(*rows);
    if (has_heads()) sizes.push_back(problem.heads);
    if (features) sizes.push_back(*features);
    return sizes;
  }

  int padded(int64_t features) const {
    const int64_t whole =
        on_cpu() ? features : round_up(features, vector_elements(problem.pattern.dtype));
    TORCH_CHECK(whole <= attention::kMostRowElements / std::max(problem.heads, 1), op_,
                ": expected at most ", attention::kMostRowElements, " features over all heads, ",
                "but got ", problem.heads, " heads of ", features);
    return static_cast<int>(whole);
  }

  // On a GPU, a copy of the keys or values can cost far more than a few entries do. Each entry then
  // gets a column of its own, and `by_column` takes only their rows.
  void pick_rows_if_few(const Tensor& col, at::TensorList with_features) {
    const auto is_costly = [&](const Tensor& x) {
      return x.numel() >= 1 << 20 &&
             (x.size(-1) % vector_elements(problem.pattern.dtype) != 0 || x.stride(-1) != 1);
    };
    csr::Problem& a = problem.pattern;
    if (on_cpu() || a.nnz == 0 || 3 * a.nnz > a.inner ||
        std::ranges::none_of(with_features, is_costly))
      return;
    picked_ = col;
    a.inner = a.nnz;
    a.col = indices_of(held_.emplace_back(at::arange(a.nnz, col.options())));
  }

  // An operand with a row for each column: of features, or else of numbers.
  Heads by_column(Named operand, std::optional<int64_t> features) {
    check_shape(operand, shape(like_.tensor.size(0), features));
    const Tensor held = held_.emplace_back(
        picked_.defined() ? operand.tensor.index_select(0, picked_) : operand.tensor);
    const Named used{operand.name, held};
    const int64_t rows = problem.pattern.inner;
    return features ? vectors(used, rows, *features) : numbers(used, rows);
  }

  // One number for each row and head.
  Heads numbers(Named operand, int64_t rows) {
    check_shape(operand, shape(rows, std::nullopt));
    const Tensor& given = operand.tensor;
    const Tensor& x = held_.emplace_back(has_near_rows(given) ? given : given.contiguous());
    return {x.const_data_ptr(), stride_of(x, 0, 0), has_heads() ? x.stride(1) : 0};
  }

  // Features that are not adjacent are copied. A GPU also needs whole, aligned vectors, and gets a
  // copy that is padded with zeros.
  Heads vectors(Named operand, std::optional<int64_t> rows, int64_t features) {
    check_shape(operand, shape(rows, features));
    const auto describe = [&](const Tensor& x) {
      return Heads{x.const_data_ptr(), rows ? stride_of(x, 0, 0) : 0,
                   has_heads() ? stride_of(x, -2, 0) : 0};
    };
    const Heads own = describe(operand.tensor);
    const Dense lines{own.data, own.row_stride, own.head_stride, operand.tensor.stride(-1)};
    if (on_cpu() && stride_of(operand.tensor, -1, 1) == 1) return own;
    if (has_vector_rows(lines, features, problem.pattern.dtype) && has_near_rows(operand.tensor))
      return own;
    const Tensor copy = operand.tensor.new_zeros(shape(rows, padded(features)));
    copy.narrow(-1, 0, features).copy_(operand.tensor);
    return describe(held_.emplace_back(copy));
  }

  void read_vector_scores(const Tensor& query, const Tensor& key) {
    const int64_t depth = key.dim() > 0 ? key.size(-1) : 0;
    problem.depth = padded(depth);
    problem.key = by_column({"key", key}, depth);
    problem.query = vectors({"query", query}, problem.pattern.rows, depth);
  }

  Tensor result(RunAttention run, at::IntArrayRef sizes) {
    Tensor out = like_.tensor.new_empty(sizes);
    problem.out = out.mutable_data_ptr();
    if (out.numel() > 0) run(op_, problem, out.device());
    return out;
  }

  attention::Problem problem;

 private:
  static bool has_near_rows(const Tensor& x) {
    return stride_of(x, 0, 0) <= UINT32_MAX / x.element_size();
  }

  bool on_cpu() const { return like_.tensor.is_cpu(); }

  bool has_heads() const { return like_.tensor.dim() == 3; }

  void check_shape(Named operand, at::IntArrayRef expected) const {
    check_alike(op_, operand, like_);
    TORCH_CHECK(operand.tensor.sizes() == expected, op_, ": expected ", operand.name,
                " to have shape ", expected, ", but got ", operand.tensor.sizes());
  }

  const char* op_;
  Named like_;
  Tensor picked_;                      // the entries' columns, if they were renumbered
  c10::SmallVector<Tensor, 12> held_;  // keeps alive what the problem points into
};

}  // namespace

Tensor sddmm_with(RunAttention run, const Tensor& crow, const Tensor& col, const Tensor& query,
                  const Tensor& key) {
  AttentionCall call(kSddmm, crow, col, {"key", key});
  call.pick_rows_if_few(col, key);
  call.read_vector_scores(query, key);
  return call.result(run, call.shape(col.size(0), std::nullopt));
}

Tensor attention_with(RunAttention run, const Tensor& crow, const Tensor& col, const Tensor& query,
                      const Tensor& key, const Tensor& value, std::string_view score,
                      const MaybeTensor& weight, const MaybeTensor& bias,
                      std::optional<double> scale, double negative_slope) {
  AttentionCall call(kAttention, crow, col, {"value", value});
  attention::Problem& p = call.problem;
  const csr::Problem& a = p.pattern;
  p.score = parse_name<Score>(kAttention, "score", score, attention::kScoreNames);
  TORCH_CHECK(weight.has_value() == (p.score == Score::kGatV2), kAttention, ": expected ",
              weight ? "no" : "a", " weight with the score '", score, "'");
  TORCH_CHECK(!scale || p.score == Score::kDot, kAttention, ": expected no scale with the score '",
              score, "'");
  p.slope = {negative_slope};
  call.pick_rows_if_few(col, {value, p.score == Score::kAdditive ? value : key});
  if (p.score == Score::kAdditive) {
    p.query = call.numbers({"query", query}, a.rows);
    p.key = call.by_column({"key", key}, std::nullopt);
  } else {
    call.read_vector_scores(query, key);
    const auto depth = static_cast<double>(std::max<int64_t>(key.size(-1), 1));
    if (p.score == Score::kDot) p.scale = {scale.value_or(1 / std::sqrt(depth))};
    if (weight) p.weight = call.vectors({"weight", *weight}, std::nullopt, key.size(-1));
  }
  if (bias) {
    const bool is_shared = bias->dim() == 1 && value.dim() == 3;
    p.bias =
        call.numbers({"bias", is_shared ? bias->unsqueeze(1).expand({-1, p.heads}) : *bias}, a.nnz);
  }
  const int64_t width = value.size(-1);
  p.width = call.padded(width);
  p.value = call.by_column({"value", value}, width);
  const Tensor out = call.result(run, call.shape(a.rows, p.width));
  return p.width == width ? out : out.narrow(-1, 0, width).clone(at::MemoryFormat::Contiguous);
}

}  // namespace spmm::ops
