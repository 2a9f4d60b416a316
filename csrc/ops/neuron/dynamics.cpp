#include "ops/neuron/dynamics.h"

#include <bit>
#include <cmath>

#include "ops/common/arguments.h"

namespace spmm::ops {
namespace {

// What a value outside the domain was expected to be, or null.
const char* expectation(neuron::Domain domain, double value) {
  switch (domain) {
    case neuron::Domain::kNumber:
      return std::isnan(value) ? "to be a number" : nullptr;
    case neuron::Domain::kFinite:
      return std::isfinite(value) ? nullptr : "to be finite";
    case neuron::Domain::kDecay:
      return value >= 0 && value <= 1 ? nullptr : "from 0 to 1";
    case neuron::Domain::kSteps:
      break;
  }
  const bool is_count = value >= 0 && value <= neuron::kMostStepsHeld && value == std::floor(value);
  return is_count ? nullptr : "to be a whole number of steps from 0 to 2^24";
}

}  // namespace

c10::SmallVector<neuron::Parameter, neuron::kParameters> parse_parameters(const char* op,
                                                                          std::string_view names) {
  c10::SmallVector<neuron::Parameter, neuron::kParameters> found;
  while (!names.empty()) {
    const std::string_view name = names.substr(0, names.find(' '));
    names.remove_prefix(std::min(name.size() + 1, names.size()));
    const auto& table = neuron::kParameterTable;
    const auto* row = std::find_if(table.begin(), table.end(),
                                   [&](const auto& each) { return each.name == name; });
    TORCH_CHECK(row != table.end(), op, ": a neuron has no parameter '", name, "'");
    found.push_back(static_cast<neuron::Parameter>(row - table.begin()));
  }
  return found;
}

neuron::Rule parse_rule(const char* op, const Dynamics& d) {
  neuron::Rule rule{parse_name<neuron::Reset>(op, "reset", d.reset, neuron::kResetNames),
                    parse_name<neuron::Timing>(op, "timing", d.timing, neuron::kTimingNames),
                    d.inclusive};
  for (const neuron::Parameter each : parse_parameters(op, d.names)) {
    rule.add(neuron::kParameterTable[each].variable);
  }
  return rule;
}

double checked_parameter(const char* op, neuron::Parameter parameter, double value) {
  const neuron::ParameterInfo& info = neuron::kParameterTable[parameter];
  const char* expected = expectation(info.domain, value);
  TORCH_CHECK(expected == nullptr, op, ": expected ", info.name, " ", expected, ", but got ",
              value);
  return value;
}

int64_t count_variables(std::string_view names, std::string_view timing) {
  return std::popcount(parse_rule(kLif, {names, {}, {}, "none", timing, false}).variables);
}

void check_parameter(std::string_view caller, std::string_view name, const Tensor& values) {
  const neuron::Domain domain =
      neuron::kParameterTable[parse_parameters(kLif, name.empty() ? " " : name).front()].domain;
  const Tensor on_host = values.detach().to(at::kCPU, at::kDouble).contiguous();
  for (const double value : at::ArrayRef(on_host.const_data_ptr<double>(), on_host.numel())) {
    const char* expected = expectation(domain, value);
    TORCH_CHECK_VALUE(expected == nullptr, caller, ": expected ", name, " ", expected, ", but got ",
                      value);
  }
}

}  // namespace spmm::ops
