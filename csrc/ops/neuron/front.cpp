// lif, recurrent_lif and recurrent_lif_arrays. Each has an overload for every mix of numbers and
// tensors as beta and threshold, so their schemas are made here. All call `_lif`.
#include <ATen/ops/scalar_tensor.h>

#include "ops/common/arguments.h"
#include "ops/csr/ops.h"
#include "ops/neuron/ops.h"

namespace spmm::ops {
namespace {

using State = std::optional<std::vector<Tensor>>;
using Result = std::tuple<Tensor, std::vector<Tensor>>;

Tensor as_tensor(const Tensor& tensor) { return tensor; }
Tensor as_tensor(double number) { return at::scalar_tensor(number, at::kDouble); }

std::vector<Tensor> weight_arrays(const Tensor& /*x*/) { return {}; }

std::vector<Tensor> weight_arrays(const Tensor& /*x*/, const Tensor& crow, const Tensor& col,
                                  const Tensor& values) {
  return {crow, col, values};
}

std::vector<Tensor> weight_arrays(const Tensor& x, const Tensor& weight) {
  if (weight.layout() == at::kStrided) return {weight};
  check_matrix(kRecurrentLif, {"weight", weight});
  TORCH_CHECK(weight.sym_size(0) == weight.sym_size(1), kRecurrentLif,
              ": expected weight to be square, but got shape ", weight.sym_sizes());
  const CsrArrays a = unpack_csr(kRecurrentLif, "weight", weight);
  return weight_arrays(x, a.crow, a.col, a.values);
}

// Under autocast the weights follow x, which the layer before has cast. Membranes are never cast.
void follow_autocast(const Tensor& x, Tensor& values) {
  const c10::DeviceType device = x.device().type();
  if ((x.is_cpu() || x.is_cuda()) && at::autocast::is_autocast_enabled(device) &&
      at::autocast::is_eligible(values, device) && at::autocast::is_eligible(x, device)) {
    values = values.to(x.scalar_type());
  }
}

template <typename Beta, typename Threshold, typename... Weight>
Result front(const Tensor& x, const Weight&... weight, Beta beta, Threshold threshold,
             const State& state, const std::optional<Tensor>& bias, double alpha, double offset,
             double v_reset, std::string_view reset, std::string_view timing, bool inclusive,
             bool counts) {
  check_dense(sizeof...(Weight) == 0 ? kLif : kRecurrentLif, {"x", x});
  std::vector<Tensor> arrays = weight_arrays(x, weight...);
  if (!arrays.empty()) follow_autocast(x, arrays.back());
  const std::vector<Tensor> results = Neurons::call(
      x, arrays, as_tensor(beta), as_tensor(threshold), state.value_or(std::vector<Tensor>{}), bias,
      alpha, offset, v_reset, reset, timing, inclusive, counts, std::nullopt, false);
  return {results[0], {results.begin() + 1, results.end()}};
}

template <typename... Weight>
void define(torch::Library& m, std::string_view name, std::string_view weight) {
  const auto overload = [&](const char* suffix, const char* beta, const char* threshold,
                            auto* kernel) {
    const std::string schema = c10::str(
        name, suffix, "(Tensor x, ", weight, beta, " beta, ", threshold,
        " threshold, Tensor[]? state=None, *, Tensor? bias=None, float alpha=1, float offset=0, "
        "float v_reset=0, str reset=\"subtract\", str timing=\"delayed\", bool inclusive=False, "
        "bool counts=False) -> (Tensor, Tensor[])");
    m.def(schema.c_str(), torch::dispatch(c10::DispatchKey::CompositeImplicitAutograd, kernel),
          {at::Tag::pt2_compliant_tag});
  };
  overload("", "Tensor", "Tensor", &front<const Tensor&, const Tensor&, Weight...>);
  overload(".Tensor_float", "Tensor", "float", &front<const Tensor&, double, Weight...>);
  overload(".float_Tensor", "float", "Tensor", &front<double, const Tensor&, Weight...>);
  overload(".float", "float", "float", &front<double, double, Weight...>);
}

}  // namespace

TORCH_LIBRARY_FRAGMENT(spmm, m) {
  define<>(m, "lif", "");
  define<Tensor>(m, "recurrent_lif", "Tensor weight, ");
  define<Tensor, Tensor, Tensor>(m, "recurrent_lif_arrays",
                                 "Tensor crow, Tensor col, Tensor values, ");
}

}  // namespace spmm::ops
