#include "ops/attention/call.h"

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
  AttentionCall(AttentionKernels kernels, const char* op, const Tensor& crow, const Tensor& col,
                Named like)
      : kernels_(kernels), op_(op), like_(like) {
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

  // One number for each row and head.
  Heads numbers(Named operand, int64_t rows) {
    check_shape(operand, shape(rows, std::nullopt));
    const Tensor& given = operand.tensor;
    const Tensor& x = held_.emplace_back(has_near_rows(given) ? given : given.contiguous());
    return {x.const_data_ptr(), stride_of(x, 0, 0), has_heads() ? x.stride(1) : 0};
  }

  // Checks an operand that has features, and gives their count. `result` fills in `target`.
  int read_vectors(Heads& target, Named operand, std::optional<int64_t> rows, int64_t features) {
    check_shape(operand, shape(rows, features));
    TORCH_CHECK(padded(features) <= attention::kMostRowElements / std::max(problem.heads, 1), op_,
                ": expected at most ", attention::kMostRowElements, " features over all heads, ",
                "but got ", problem.heads, " heads of ", features);
    with_features_.push_back({&target, rows ? operand.tensor : operand.tensor.unsqueeze(0)});
    return static_cast<int>(features);
  }

  void read_vector_scores(const Tensor& query, const Tensor& key) {
    const csr::Problem& a = problem.pattern;
    const int64_t depth = key.dim() > 0 ? key.size(-1) : 0;
    problem.depth = read_vectors(problem.key, {"key", key}, a.inner, depth);
    read_vectors(problem.query, {"query", query}, a.rows, depth);
  }

  // With the rows of the pattern and a width, or else with its entries.
  Tensor result(int64_t rows, std::optional<int64_t> width) {
    problem.by_elements = elements_pay();
    for (const auto& [target, given] : with_features_) {
      const bool stays = has_near_rows(given) && (problem.by_elements || suits_kernels(given));
      *target = describe(stays ? given : held_.emplace_back(kernels_.arranged(given)));
      target->features = static_cast<int>(given.size(-1));
    }
    if (!problem.by_elements) {
      problem.depth = static_cast<int>(padded(problem.depth));
      problem.width = static_cast<int>(padded(problem.width));
    }
    Tensor out =
        like_.tensor.new_empty(shape(rows, width ? std::optional<int64_t>(problem.width) : width));
    problem.out = out.mutable_data_ptr();
    if (out.numel() > 0) kernels_.run(op_, problem, out.device());
    if (width.value_or(0) == problem.width) return out;
    return out.narrow(-1, 0, width.value_or(0)).clone(at::MemoryFormat::Contiguous);
  }

  attention::Problem problem;

 private:
  static bool has_near_rows(const Tensor& x) {
    return stride_of(x, 0, 0) <= UINT32_MAX / x.element_size();
  }

  bool on_cpu() const { return like_.tensor.is_cpu(); }

  bool has_heads() const { return like_.tensor.dim() == 3; }

  int64_t padded(int64_t features) const {
    return on_cpu() ? features : round_up(features, vector_elements(problem.pattern.dtype));
  }

  Heads describe(const Tensor& x) const {
    return {x.const_data_ptr(), stride_of(x, 0, 0), has_heads() ? stride_of(x, 1, 0) : 0,
            stride_of(x, -1, 1)};
  }

  bool suits_kernels(const Tensor& x) const {
    const Heads own = describe(x);
    const Dense lines{own.data, own.row_stride, own.head_stride, own.feature_stride};
    return on_cpu() ? own.feature_stride == 1
                    : has_vector_rows(lines, x.size(-1), problem.pattern.dtype);
  }

  // Gathering single features is slower than gathering vectors, but spares the padded copies of the
  // operands and of the result, and their launches. The factors are estimates.
  bool elements_pay() const {
    const csr::Problem& a = problem.pattern;
    int64_t copied =
        padded(problem.width) == problem.width ? 0 : a.rows * problem.heads * problem.width;
    for (const auto& [target, given] : with_features_) {
      if (!suits_kernels(given)) copied += given.numel();
    }
    const double gathered = real(a.nnz) * problem.heads * (problem.depth + problem.width);
    return !on_cpu() && copied > 0 && gathered < 2 * real(copied) + 1e6;
  }

  void check_shape(Named operand, at::IntArrayRef expected) const {
    check_alike(op_, operand, like_);
    TORCH_CHECK(operand.tensor.sizes() == expected, op_, ": expected ", operand.name,
                " to have shape ", expected, ", but got ", operand.tensor.sizes());
  }

  AttentionKernels kernels_;
  const char* op_;
  Named like_;
  c10::SmallVector<std::pair<Heads*, Tensor>, 4> with_features_;
  c10::SmallVector<Tensor, 12> held_;  // keeps alive what the problem points into
};

}  // namespace

Tensor sddmm_with(AttentionKernels kernels, const Tensor& crow, const Tensor& col,
                  const Tensor& query, const Tensor& key) {
  AttentionCall call(kernels, kSddmm, crow, col, {"key", key});
  call.read_vector_scores(query, key);
  return call.result(col.size(0), std::nullopt);
}

Tensor attention_with(AttentionKernels kernels, const Tensor& crow, const Tensor& col,
                      const Tensor& query, const Tensor& key, const Tensor& value,
                      std::string_view score, const MaybeTensor& weight, const MaybeTensor& bias,
                      std::optional<double> scale, double negative_slope) {
  AttentionCall call(kernels, kAttention, crow, col, {"value", value});
  attention::Problem& p = call.problem;
  const csr::Problem& a = p.pattern;
  p.score = parse_name<Score>(kAttention, "score", score, attention::kScoreNames);
  TORCH_CHECK(weight.has_value() == (p.score == Score::kGatV2), kAttention, ": expected ",
              weight ? "no" : "a", " weight with the score '", score, "'");
  TORCH_CHECK(!scale || p.score == Score::kDot, kAttention, ": expected no scale with the score '",
              score, "'");
  p.slope = {negative_slope};
  if (p.score == Score::kAdditive) {
    p.query = call.numbers({"query", query}, a.rows);
    p.key = call.numbers({"key", key}, a.inner);
  } else {
    call.read_vector_scores(query, key);
    const auto depth = static_cast<double>(std::max<int64_t>(key.size(-1), 1));
    if (p.score == Score::kDot) p.scale = {scale.value_or(1 / std::sqrt(depth))};
    if (weight) call.read_vectors(p.weight, {"weight", *weight}, std::nullopt, key.size(-1));
  }
  if (bias) {
    const bool is_shared = bias->dim() == 1 && value.dim() == 3;
    p.bias =
        call.numbers({"bias", is_shared ? bias->unsqueeze(1).expand({-1, p.heads}) : *bias}, a.nnz);
  }
  p.width = call.read_vectors(p.value, {"value", value}, a.inner, value.size(-1));
  return call.result(a.rows, p.width);
}

}  // namespace spmm::ops
