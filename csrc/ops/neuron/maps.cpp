#include "ops/neuron/maps.h"

#include <ATen/ops/avg_pool2d.h>
#include <ATen/ops/max_pool2d.h>

namespace spmm::ops {

neuron::Maps checked_maps(const MapsArguments& args) {
  const Tensor& x = args.x;
  TORCH_CHECK(x.dim() == 5 && x.numel() > 0 && (args.window.empty() || args.window.size() == 6) &&
                  args.divisor >= 0,
              kLif, ": expected maps [T, B, H, W, C] and a window, but got ", x.sizes(), " and ",
              args.window);
  const auto axis = [&](int64_t i) -> neuron::Window {
    const int inputs = checked_size(kLif, x.size(2 + i));
    if (args.window.empty()) return {inputs};
    const auto at = [&](int64_t part) { return checked_size(kLif, args.window[2 * part + i]); };
    const neuron::Window w{inputs, at(0), at(1), at(2)};
    TORCH_CHECK(w.size > 0 && w.stride > 0 && w.padding >= 0 && w.padding <= w.size / 2 &&
                    w.size - 2 * w.padding <= inputs,
                kLif, ": expected a window that fits maps of shape ", x.sizes(), ", but got ",
                args.window);
    return w;
  };
  const neuron::Maps maps{axis(0), axis(1), checked_size(kLif, x.size(4)),
                          args.window.empty() ? 0 : checked_size(kLif, args.divisor)};
  if (!args.residual) return maps;
  check_device(kLif, {"residual", *args.residual}, {"x", x});
  TORCH_CHECK(args.residual->sizes().equals(pooled_shape(x, maps)), kLif,
              ": expected a residual of the result's shape, but got ", args.residual->sizes());
  return maps;
}

at::DimVector pooled_shape(const Tensor& x, const neuron::Maps& maps) {
  return {x.size(0), x.size(1), maps.rows.outputs(), maps.columns.outputs(), maps.channels};
}

std::vector<Tensor> fire_maps_in_passes(const MapsArguments& args) {
  const neuron::Maps maps = checked_maps(args);
  const Dynamics& d = args.dynamics;
  std::vector<Tensor> results =
      Neurons::call(args.x, args.state, d.names, d.tensors, d.numbers, d.reset, d.timing,
                    d.inclusive, {}, {}, 1, "spikes", 0);
  Tensor& out = results[0];
  if (!args.window.empty()) {
    const Tensor images = out.flatten(0, 1).permute({0, 3, 1, 2});
    const auto part = [&](int64_t i) { return args.window.slice(2 * i, 2); };
    const Tensor pooled = args.divisor == 0 ? at::max_pool2d(images, part(0), part(1), part(2))
                                            : at::avg_pool2d(images, part(0), part(1), part(2),
                                                             false, true, args.divisor);
    out = pooled.permute({0, 2, 3, 1}).contiguous().view(pooled_shape(args.x, maps));
  }
  if (args.residual) out.add_(*args.residual);
  out = out.to(args.dtype);
  return results;
}

Tensor transposed_by_copy(const Tensor& matrices, at::ScalarType dtype) {
  TORCH_CHECK(matrices.dim() == 3, kLif, ": expected matrices, but got shape ", matrices.sizes());
  return matrices.mT().to(dtype, false, true, at::MemoryFormat::Contiguous);
}

}  // namespace spmm::ops
