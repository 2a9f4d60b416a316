// One product with a prepared matrix: which of its layouts are usable, and the paths that need no
// CUDA kernel of ours.
#pragma once

#include "kernels/csr/choice.h"
#include "ops/csr/call.h"
#include "ops/prepared/ops.h"
#include "ops/prepared/plan.h"

namespace spmm::ops {

struct PreparedArguments {
  at::TensorList tensors;
  at::IntArrayRef plan;
  int64_t rows;
  int64_t columns;
  const Tensor& b;
  std::string_view reduce;
  bool linear;
  std::optional<Tensor> input = std::nullopt;
  double beta = 1;
  double alpha = 1;
  std::string_view activation = "none";
};

class PreparedCall {
 public:
  // With `linear`, the problem is the transpose of the product: b's leading dimensions become its
  // columns, and its result is column-major.
  PreparedCall(const PreparedArguments& arguments, const prepared::Device& device);

  CsrCall& csr() { return csr_; }
  std::span<const prepared::Held> held() const { return held_; }
  at::IntArrayRef output_shape() const {
    return args_.linear ? linear_shape_ : csr_.output_shape();
  }

  prepared::Product product(const prepared::Held& held) const {
    return {csr_.problem(), held.packed, device_};
  }

  // Raises if no path, or not the forced one, can run the product.
  prepared::Choice choose(KernelName forced) const;

  Tensor multiply_dense() const;

  // The activation and any transposing are separate passes.
  Tensor multiply_csr_on_cpu() const;

 private:
  const Tensor* tensors_of(const prepared::Layout& layout) const;
  CsrArguments csr_arguments() const;
  void hold_if_usable(const PlannedLayout& planned);
  Tensor finish(Tensor product) const;

  const PreparedArguments& args_;
  const prepared::Device device_;
  const Plan plan_;
  const at::DimVector linear_shape_;
  const Tensor b_;
  const Tensor input_;  // may be undefined
  CsrCall csr_;
  c10::SmallVector<prepared::Held, 8> held_;
};

// Makes a back end's kernel from a function of the arguments and the forced path.
template <Tensor (*kRun)(const PreparedArguments&, KernelName)>
Tensor run_prepared(at::TensorList tensors, at::IntArrayRef plan, int64_t rows, int64_t columns,
                    const Tensor& b, const std::optional<Tensor>& input, double beta, double alpha,
                    std::string_view reduce, std::string_view activation, bool linear,
                    KernelName path) {
  return kRun({tensors, plan, rows, columns, b, reduce, linear, input, beta, alpha, activation},
              path);
}

using PanelParts = std::tuple<Tensor, Tensor, int64_t, int64_t>;

// `_pack_panel` but for the packing itself, which `pack` does into the zeroed table and steps.
PanelParts pack_panel_with(
    const Tensor& crow, const Tensor& col, const Tensor& values, int64_t columns, int64_t capacity,
    at::IntArrayRef gpu,
    const std::function<void(const csr::Problem&, const csr::PanelShape&, int32_t*, void*)>& pack);

}  // namespace spmm::ops
