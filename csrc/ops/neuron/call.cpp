#include "ops/neuron/call.h"

#include <ATen/ExpandUtils.h>
#include <ATen/OpMathType.h>
#include <c10/util/accumulate.h>

#include <bit>
#include <cmath>

namespace spmm::ops {
namespace {

// A view wherever x has at most three dimensions, or is contiguous within a batch row. Input that
// is the same at every step stays one step.
Tensor as_three_dimensions(const Tensor& x, bool is_recurrent) {
  if (x.dim() == 3) return x;
  const at::IntArrayRef neurons = x.sizes().slice(1);
  const int64_t all = c10::multiply_integers(neurons);
  const int64_t width = is_recurrent || neurons.size() == 1 ? x.size(-1)
                        : neurons.empty()                   ? 1
                                          : c10::multiply_integers(neurons.slice(1));
  const int64_t batch = width == 0 ? 0 : all / width;
  if (x.size(0) < 2 || x.stride(0) != 0) return x.reshape({x.size(0), batch, width});
  return x.select(0, 0).reshape({batch, width}).expand({x.size(0), batch, width});
}

}  // namespace

LifCall::LifCall(const LifArguments& args)
    : op(args.weight.empty() ? kLif : kRecurrentLif), weight(args.weight) {
  neuron::Sequence& s = sequence;
  const Tensor& x = args.x;
  const bool is_recurrent = !weight.empty();
  s.dtype = parse_dtype(op, "x", x);
  TORCH_CHECK(x.dim() > (is_recurrent ? 1 : 0), op,
              ": expected x to have time as its first dimension, as in [T, B, N], but got shape ",
              x.sizes());
  if (is_recurrent) read_weight(x, args.delay);
  s.rule = parse_rule(op, args.dynamics);
  inputs = as_three_dimensions(x, is_recurrent);
  s.steps = checked_size(op, inputs.size(0));
  s.batch = inputs.size(1);
  s.width = inputs.size(2);
  s.x = {inputs.const_data_ptr(), stride_of(inputs, 0, 0), stride_of(inputs, 1, 0),
         stride_of(inputs, 2, 1)};
  if (!args.events.empty()) read_events(args.events);

  const at::IntArrayRef shape = x.sizes().slice(1);
  read_parameters(args.dynamics, shape);
  make_output(x, args.output);
  make_state(args.state, shape, args.dynamics);
  int64_t traced = 0;
  for (int i = 0; i < neuron::kVariables && traced < args.traced; ++i) {
    if (!s.rule.has(i)) continue;
    TORCH_CHECK(s.traces[i] == nullptr, op,
                ": expected no trace of a readout, which is its output");
    s.traces[i] = results.emplace_back(x.new_empty(x.sizes(), wide())).mutable_data_ptr();
    ++traced;
  }
}

at::ScalarType LifCall::wide() const { return at::toOpMathType(inputs.scalar_type()); }

void LifCall::read_parameters(const Dynamics& d, at::IntArrayRef shape) {
  for (int i = 0; i < neuron::kParameters; ++i) {
    sequence.parameters[i] = neuron::Values::all(neuron::kParameterTable[i].otherwise);
  }
  const auto named = parse_parameters(op, d.names);
  TORCH_CHECK(named.size() == d.tensors.size() + d.numbers.size(), op,
              ": expected a name for each parameter, but got '", d.names, "'");
  for (size_t i = 0; i < named.size(); ++i) {
    TORCH_CHECK(named[i] != neuron::kGain || weight.empty(), op,
                ": expected no gain beside a weight");
    sequence.parameters[named[i]] =
        i < d.tensors.size()
            ? parameter(named[i], d.tensors[i], shape)
            : neuron::Values::all(checked_parameter(op, named[i], d.numbers[i - d.tensors.size()]));
  }
}

neuron::Values LifCall::parameter(neuron::Parameter which, const Tensor& given,
                                  at::IntArrayRef shape) {
  const char* name = neuron::kParameterTable[which].name.data();  // NOLINT(*-stringview-data-usage)
  TORCH_CHECK(!given.is_complex() && at::is_expandable_to(given.sizes(), shape), op, ": expected ",
              name, " to be real, and to broadcast to a step's shape ", shape, ", but got ",
              given.scalar_type(), " ", given.sizes());
  if (given.dim() == 0 && given.is_cpu()) {
    return neuron::Values::all(checked_parameter(op, which, given.item<double>()));
  }
  check_device(op, {name, given}, {"x", inputs});
  int64_t leading = 0;
  while (leading < given.dim() && given.size(leading) == 1) ++leading;
  const at::IntArrayRef repeated = shape.slice(shape.size() - (given.dim() - leading));
  const Tensor widened = given.scalar_type() == wide() ? given : given.to(wide());
  const bool is_whole = given.sizes().slice(leading) == repeated;
  copies_.push_back(
      (is_whole ? widened : widened.reshape(given.sizes().slice(leading)).expand(repeated))
          .contiguous());
  if (copies_.back().numel() == 0) return {};
  return neuron::Values::each(copies_.back().const_data_ptr(), copies_.back().numel());
}

void LifCall::read_events(at::TensorList events) {
  TORCH_CHECK(events.size() == 3 && events[0].numel() == sequence.steps + 1 &&
                  events[1].numel() == events[2].numel(),
              op, ": expected the three arrays of sparse input");
  const auto held = [&](const Tensor& array, at::ScalarType dtype) {
    check_device(op, {"the sparse input", array}, {"x", inputs});
    return copies_.emplace_back(array.to(dtype).contiguous()).const_data_ptr();
  };
  sequence.events = {static_cast<const int64_t*>(held(events[0], at::kLong)),
                     static_cast<const int64_t*>(held(events[1], at::kLong)),
                     held(events[2], wide())};
}

void LifCall::read_weight(const Tensor& x, int64_t delay) {
  TORCH_CHECK(weight.size() != 2 && weight.size() <= 4, op, ": expected a matrix or its arrays");
  const int64_t width = checked_size(op, x.size(-1));
  TORCH_CHECK(width == 0 || x.size(0) == 0 ||
                  x.numel() / x.size(0) / width * ceil_div(width, 32) < int64_t{1} << 31,
              op, ": expected fewer neurons, but got shape ", x.sizes());
  TORCH_CHECK(delay >= 1 && delay <= 1 << 24, op,
              ": expected a delay from 1 to 2^24 steps, but got ", delay);
  recurrence.delay = static_cast<int>(delay);
  const bool is_dense = !has_sparse_weight();
  check_alike(op, {"weight", weight[is_dense ? 0 : 2]}, {"x", x});
  const bool is_square = is_dense ? weight[0].sizes() == at::IntArrayRef{width, width}
                                  : weight[0].sizes() == at::IntArrayRef{width + 1};
  TORCH_CHECK(is_square, op, ": expected weight to be ", width, " x ", width, ", as x has shape ",
              x.sizes(), ", but got ", is_dense ? "shape " : "row pointers ", weight[0].sizes());
  if (is_dense) return;
  sparse_.emplace(
      CsrArguments{op, weight[0], weight[1], weight[2], x.new_empty({}).expand({width})});
  recurrence.sparse = sparse_->problem();
  TORCH_CHECK(recurrence.sparse.batch == 1, op, ": expected weight to be one matrix");
  if (weight.size() == 3) return;

  const Tensor& delays = weight[3];
  check_device(op, {"delay", delays}, {"x", x});
  TORCH_CHECK(
      at::isIntegralType(delays.scalar_type(), false) && delays.sizes() == weight[2].sizes(), op,
      ": expected delay to be a whole number, or to have one for each of the ", weight[2].numel(),
      " entries of weight, but got ", delays.scalar_type(), " ", delays.sizes());
  const Tensor indices = delays.scalar_type() == at::kLong ? delays : delays.to(at::kInt);
  recurrence.delays = indices_of(copies_.emplace_back(indices.contiguous()));
}

void LifCall::validate_delays() const {
  if (weight.size() < 4 || weight[3].numel() == 0) return;
  const auto [least, most] = weight[3].aminmax();
  TORCH_CHECK(least.item<int64_t>() >= 1 && most.item<int64_t>() <= recurrence.delay, op,
              ": expected delays from 1 to max_delay, ", recurrence.delay, ", but got ",
              least.item<int64_t>(), " to ", most.item<int64_t>());
}

void LifCall::validate_weight() const {
  validate_indices(op, weight[0], weight[1], sequence.width);
  validate_delays();
}

void LifCall::make_output(const Tensor& x, Output output) {
  neuron::Sequence& s = sequence;
  const auto made = [&](at::IntArrayRef shape, at::ScalarType dtype) {
    return results.emplace_back(x.new_empty(shape, dtype)).mutable_data_ptr();
  };
  switch (output) {
    case Output::kSpikes:
      s.spikes = made(x.sizes(), x.scalar_type());
      return;
    case Output::kFlags:
      s.flags = static_cast<bool*>(made(x.sizes(), at::kBool));
      return;
    case Output::kCounts:
      s.counts = made(x.sizes().slice(1), s.counts_in_double() ? at::kDouble : at::kFloat);
      if (!has_work()) results[0].zero_();
      return;
    case Output::kMembranes:
      s.traces[neuron::kMembrane] = made(x.sizes(), wide());
      s.parameters[neuron::kThreshold] = neuron::Values::all(NAN);  // which nothing passes
      return;
    case Output::kNothing:
      results.emplace_back();
  }
}

void LifCall::make_state(at::TensorList state, at::IntArrayRef shape, const Dynamics& d) {
  neuron::Sequence& s = sequence;
  const size_t parts = std::popcount(s.rule.variables) + (weight.empty() ? 0 : 1);
  TORCH_CHECK(state.empty() || state.size() == parts, op,
              ": expected the state that it returned, of ", parts, " tensors, but got ",
              state.size());
  const auto next_given = [&] { return state.empty() ? Tensor() : state[results.size() - 1]; };
  for (int i = 0; i < neuron::kVariables; ++i) {
    if (!s.rule.has(i)) continue;
    const Tensor first = state_part(next_given(), shape, wide());
    Tensor last = results.emplace_back(inputs.new_empty(shape, wide()));
    s.first[i] = first.defined() ? first.const_data_ptr() : nullptr;
    s.last[i] = last.mutable_data_ptr();
    if (!has_work()) first.defined() ? last.copy_(first) : last.zero_();
    if (i == neuron::kMembrane && !weight.empty()) make_history(next_given(), shape);
  }
  if (has_work() || !state.empty() || !s.rule.sets()) return;
  const auto named = parse_parameters(op, d.names);
  const size_t place = std::find(named.begin(), named.end(), neuron::kResetValue) - named.begin();
  place < d.tensors.size() ? results[1].copy_(d.tensors[place])
                           : results[1].fill_(s.parameters[neuron::kResetValue].value);
}

// With a delay of one step, it has a step's shape.
void LifCall::make_history(const Tensor& given, at::IntArrayRef shape) {
  const int64_t delay = recurrence.delay;
  std::vector<int64_t> whole = shape.vec();
  if (delay > 1) whole.insert(whole.begin(), delay);
  const Tensor first = state_part(given, whole, at::kBool);
  const Tensor last = results.emplace_back(inputs.new_empty(whole, at::kBool));
  recurrence.first_spikes = first.defined() ? first.const_data_ptr<bool>() : nullptr;
  recurrence.last_spikes = last.mutable_data_ptr<bool>();
  if (delay <= sequence.steps) return;
  const int64_t passed = sequence.steps * sequence.neurons();
  Tensor older = last.view(-1).narrow(0, 0, last.numel() - passed);
  first.defined() ? older.copy_(first.view(-1).slice(0, passed)) : older.zero_();
}

Tensor LifCall::state_part(const Tensor& given, at::IntArrayRef shape, at::ScalarType dtype) {
  if (!given.defined()) return given;
  check_device(op, {"state", given}, {"x", inputs});
  TORCH_CHECK(given.sizes() == shape, op, ": expected state for a step of shape ", shape,
              ", but got ", given.sizes());
  return copies_.emplace_back(given.to(dtype).contiguous());
}

}  // namespace spmm::ops
