// The parameters and the rule of neurons, as operators pass them.
#pragma once

#include "kernels/neuron/model.h"
#include "ops/neuron/ops.h"

namespace spmm::ops {

struct Dynamics {
  std::string_view names;  // of the tensors and then of the numbers
  at::TensorList tensors;
  at::ArrayRef<double> numbers;
  std::string_view reset;
  std::string_view timing;
  bool inclusive;
};

c10::SmallVector<neuron::Parameter, neuron::kParameters> parse_parameters(const char* op,
                                                                          std::string_view names);

neuron::Rule parse_rule(const char* op, const Dynamics& dynamics);

double checked_parameter(const char* op, neuron::Parameter parameter, double value);

int64_t count_variables(std::string_view names, std::string_view timing);

// Waits for the device.
void check_parameter(std::string_view caller, std::string_view name, const Tensor& values);

}  // namespace spmm::ops
