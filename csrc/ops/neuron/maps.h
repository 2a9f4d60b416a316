// The checks of the operators for feature maps, and their results from other operators.
#pragma once

#include "kernels/neuron/maps.h"
#include "ops/neuron/call.h"

namespace spmm::ops {

struct MapsArguments {
  const Tensor& x;
  at::TensorList state;
  Dynamics dynamics;
  at::IntArrayRef window;
  int64_t divisor;
  const std::optional<Tensor>& residual;
  at::ScalarType dtype;
};

// It has no arrays yet.
neuron::Maps checked_maps(const MapsArguments& arguments);

at::DimVector pooled_shape(const Tensor& x, const neuron::Maps& maps);

// A pass for the neurons, and one for each thing that follows.
std::vector<Tensor> fire_maps_in_passes(const MapsArguments& arguments);

template <std::vector<Tensor> (*kRun)(const MapsArguments&)>
std::vector<Tensor> run_maps(const Tensor& x, at::TensorList state, std::string_view names,
                             at::TensorList tensors, at::ArrayRef<double> numbers,
                             std::string_view reset, std::string_view timing, bool inclusive,
                             at::IntArrayRef window, int64_t divisor,
                             const std::optional<Tensor>& residual, at::ScalarType dtype) {
  return kRun({x,
               state,
               {names, tensors, numbers, reset, timing, inclusive},
               window,
               divisor,
               residual,
               dtype});
}

Tensor transposed_by_copy(const Tensor& matrices, at::ScalarType dtype);

}  // namespace spmm::ops
