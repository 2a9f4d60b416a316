// One product with a prepared matrix: the checks of its layouts, and the paths that need no
// CUDA kernel of ours.
#pragma once

#include "kernels/csr/choice.h"
#include "kernels/prepared/rows/voting.h"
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
  Extras extras = {};
};

// Writes a slab from the storage.
using Expand =
    std::function<void(const prepared::Layout&, const prepared::Product&, const prepared::Slab&)>;

class PreparedCall {
 public:
  // With `linear`, the problem is the transpose of the product: b's leading dimensions become its
  // columns, and its result is column-major.
  PreparedCall(const PreparedArguments& arguments, const prepared::Device& device);

  CsrCall& csr() { return csr_; }
  at::IntArrayRef output_shape() const {
    return args_.linear ? linear_shape_ : csr_.output_shape();
  }

  prepared::Product product(const prepared::Held& held) const {
    return {csr_.problem(), held.packed, device_};
  }

  std::vector<prepared::Choice> choices() const {
    return prepared::choices(csr_.problem(), {held_, plan_.may_expand}, device_);
  }

  // Raises if no path, or not the forced one, can run the product.
  prepared::Choice choose(KernelName forced) const;

  // Fills `slab` with the rows from `first` on.
  void expand_into(const Tensor& slab, int64_t first, const Expand& expand) const;

  // Calls `use(slab, first_row)` for each slab in turn. They share one piece of scratch.
  void for_slabs(const Expand& expand,
                 const std::function<void(const Tensor&, int64_t)>& use) const;

  // PyTorch's product, with the dense storage or with slabs.
  Tensor multiply_dense(const Expand& expand) const;

  // The activation is a separate pass.
  Tensor multiply_csr_on_cpu(KernelName kernel);

 private:
  const Tensor* tensors_of(const prepared::Layout& layout) const;
  CsrArguments csr_arguments() const;
  void hold(const PlannedLayout& planned);
  Tensor multiply_rows(const Tensor& dense, int64_t first) const;

  const PreparedArguments& args_;
  const prepared::Device device_;
  const Plan plan_;
  const at::DimVector linear_shape_;
  const Tensor b_;
  const Tensor input_;  // may be undefined
  CsrCall csr_;
  c10::SmallVector<prepared::Held, 2> held_;
  c10::SmallVector<Tensor, 4> copies_;  // of parts that the kernels could not read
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

// `_vote`, given a back end's way to run a round.
Tensor vote_with(const Tensor& crow, const Tensor& col, const Tensor& kept, const Tensor& labels,
                 int64_t round, const std::function<void(const prepared::Voting&)>& run);

// `_prepared_rows`, given a back end's way to expand.
Tensor expand_rows(at::TensorList tensors, at::IntArrayRef plan, int64_t rows, int64_t columns,
                   int64_t first, int64_t count, const Expand& expand);

}  // namespace spmm::ops
