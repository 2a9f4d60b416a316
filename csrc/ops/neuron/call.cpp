#include "ops/neuron/call.h"

#include <ATen/ExpandUtils.h>
#include <ATen/OpMathType.h>
#include <c10/util/accumulate.h>

#include <cmath>

namespace spmm::ops {
namespace {

double checked_finite(const char* op, const char* name, double value) {
  TORCH_CHECK(std::isfinite(value), op, ": expected ", name, " to be finite, but got ", value);
  return value;
}

// A view wherever x has at most three dimensions, or is contiguous within a batch row.
Tensor as_three_dimensions(const Tensor& x, bool is_recurrent) {
  const at::IntArrayRef neurons = x.sizes().slice(1);
  const int64_t all = c10::multiply_integers(neurons);
  const int64_t width = is_recurrent || neurons.size() == 1 ? x.size(-1)
                        : neurons.empty()                   ? 1
                                          : c10::multiply_integers(neurons.slice(1));
  return x.reshape({x.size(0), width == 0 ? 0 : all / width, width});
}

}  // namespace

LifCall::LifCall(const Tensor& x, at::TensorList weight, const Tensor& beta,
                 const Tensor& threshold, at::TensorList state, const std::optional<Tensor>& bias,
                 double alpha, double offset, double v_reset, std::string_view reset,
                 std::string_view timing, bool inclusive, bool counts,
                 const std::optional<Tensor>& gain, bool trace)
    : op(weight.empty() ? kLif : kRecurrentLif), weight(weight) {
  neuron::Sequence& s = sequence;
  const bool is_recurrent = !weight.empty();
  s.dtype = parse_dtype(op, "x", x);
  TORCH_CHECK(x.dim() > (is_recurrent ? 1 : 0), op,
              ": expected x to have time as its first dimension, as in [T, B, N], but got shape ",
              x.sizes());
  if (is_recurrent) check_weight(x);
  s.rule = {checked_finite(op, "alpha", alpha),
            checked_finite(op, "offset", offset),
            checked_finite(op, "v_reset", v_reset),
            parse_name<neuron::Reset>(op, "reset", reset, neuron::kResetNames),
            parse_name<neuron::Timing>(op, "timing", timing, neuron::kTimingNames),
            inclusive};
  inputs = as_three_dimensions(x, is_recurrent);
  s.steps = checked_size(op, inputs.size(0));
  s.batch = inputs.size(1);
  s.width = inputs.size(2);
  s.x = {inputs.const_data_ptr(), stride_of(inputs, 0, 0), stride_of(inputs, 1, 0),
         stride_of(inputs, 2, 1)};

  const at::IntArrayRef shape = x.sizes().slice(1);
  s.beta = parameter("beta", beta, shape);
  s.threshold = parameter("threshold", threshold, shape);
  if (bias) s.bias = parameter("bias", *bias, shape);
  TORCH_CHECK(!gain || !is_recurrent, op, ": expected no gain beside a weight");
  s.gain = gain ? parameter("gain", *gain, shape) : neuron::Parameter{.value = 1};
  TORCH_CHECK(s.beta.value >= 0 && s.beta.value <= 1, op, ": expected beta from 0 to 1, but got ",
              s.beta.value);

  const at::ScalarType wide = at::toOpMathType(x.scalar_type());
  const size_t parts = is_recurrent ? 2 : 1;
  TORCH_CHECK(state.empty() || state.size() == parts, op,
              ": expected the state that it returned, of ", parts, " tensors, but got ",
              state.size());
  const at::ScalarType counting = s.counts_in_double() ? at::kDouble : at::kFloat;
  results = {counts ? x.new_empty(shape, counting) : x.new_empty(x.sizes()),
             x.new_empty(shape, wide)};
  if (is_recurrent) results.push_back(x.new_empty(shape, at::kBool));
  if (trace) s.trace = results.emplace_back(x.new_empty(x.sizes(), wide)).mutable_data_ptr();
  (counts ? s.counts : s.spikes) = results[0].mutable_data_ptr();
  s.membranes = results[1].mutable_data_ptr();
  for (size_t i = 0; i < state.size(); ++i) {
    const Tensor part = state_part(state[i], shape, results[i + 1].scalar_type());
    if (i == 0) s.first_membranes = part.const_data_ptr();
    if (i == 1) first_spikes = part;
    if (!has_work()) results[i + 1].copy_(part);
  }
  if (has_work()) return;
  results[0].zero_();
  if (state.empty()) results[1].fill_(s.rule.resting());
  if (state.empty() && is_recurrent) results[2].zero_();
}

void LifCall::check_weight(const Tensor& x) {
  TORCH_CHECK(weight.size() == 1 || weight.size() == 3, op,
              ": expected a matrix or its three arrays");
  const int64_t width = checked_size(op, x.size(-1));
  TORCH_CHECK(width == 0 || x.size(0) == 0 ||
                  x.numel() / x.size(0) / width * ceil_div(width, 32) < int64_t{1} << 31,
              op, ": expected fewer neurons, but got shape ", x.sizes());
  check_alike(op, {"weight", weight.back()}, {"x", x});
  const bool is_square = weight.size() == 1 ? weight[0].sizes() == at::IntArrayRef{width, width}
                                            : weight[0].sizes() == at::IntArrayRef{width + 1};
  TORCH_CHECK(is_square, op, ": expected weight to be ", width, " x ", width, ", as x has shape ",
              x.sizes(), ", but got ", weight.size() == 1 ? "shape " : "row pointers ",
              weight[0].sizes());
  if (weight.size() == 1) return;
  sparse.emplace(
      CsrArguments{op, weight[0], weight[1], weight[2], x.new_empty({}).expand({width})});
  TORCH_CHECK(sparse->problem().batch == 1, op, ": expected weight to be one matrix");
}

neuron::Parameter LifCall::parameter(const char* name, const Tensor& given, at::IntArrayRef shape) {
  TORCH_CHECK(!given.is_complex() && at::is_expandable_to(given.sizes(), shape), op, ": expected ",
              name, " to be real, and to broadcast to a step's shape ", shape, ", but got ",
              given.scalar_type(), " ", given.sizes());
  if (given.dim() == 0 && given.is_cpu()) {
    const auto value = given.item<double>();
    TORCH_CHECK(!std::isnan(value), op, ": expected ", name, " to be a number, but got ", value);
    return {.value = value};
  }
  check_device(op, {name, given}, {"x", inputs});
  int64_t leading = 0;
  while (leading < given.dim() && given.size(leading) == 1) ++leading;
  const Tensor values = given.reshape(given.sizes().slice(leading))
                            .to(at::toOpMathType(inputs.scalar_type()))
                            .expand(shape.slice(shape.size() - (given.dim() - leading)));
  copies_.push_back(values.contiguous());
  return {copies_.back().const_data_ptr(), std::max<int64_t>(values.numel(), 1)};
}

Tensor LifCall::state_part(const Tensor& given, at::IntArrayRef shape, at::ScalarType dtype) {
  check_device(op, {"state", given}, {"x", inputs});
  TORCH_CHECK(given.sizes() == shape, op, ": expected state for a step of shape ", shape,
              ", but got ", given.sizes());
  copies_.push_back(given.to(dtype).contiguous());
  return copies_.back();
}

}  // namespace spmm::ops
