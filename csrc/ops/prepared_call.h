// One product with a prepared matrix: which of its layouts are usable, and the paths that need no
// CUDA kernel of ours.
#pragma once

#include "kernels/prepared/choice.h"
#include "ops/csr_call.h"

namespace spmm::ops {

// The fields of `plan` and the tensors of `packed`, which torch_spmm/_packing fills. The first
// two fields are the same in every release. Raise kLayoutNumber with any change to the rest: a
// program exported with another number then computes from the plain arrays.
constexpr int64_t kLayoutNumber = 2;
enum PlanField : uint8_t {
  kNumber,
  kColumns,
  kPackedDtype,
  kLongestRow,
  kPhaseRows,
  kWindow,
  kPlanFields
};
enum Packed : uint8_t {
  kDense,
  kPanelTable,
  kPanelSteps,
  kBlockWords,
  kBlockStarts,
  kBlockRows,
  kTwoOfFourValues,
  kTwoOfFourPlaces,
  kTileStarts,
  kTileEntries,
  kPackedTensors
};

struct PreparedArguments {
  const Tensor& crow;
  const Tensor& col;
  const Tensor& values;
  at::TensorList packed;
  at::IntArrayRef plan;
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
  PreparedCall(const PreparedArguments& arguments, const std::optional<Gpu>& gpu, int generation);

  CsrCall& csr() { return csr_; }
  const prepared::Layouts& layouts() const { return layouts_; }
  at::IntArrayRef output_shape() const {
    return args_.linear ? linear_shape_ : csr_.output_shape();
  }

  prepared::Path choose(KernelName forced) const;

  // The product as the tile kernels take it, on the blocks or on the dense copy.
  tile::Problem tile_problem(prepared::Path path) const;

  Tensor multiply_dense() const;

  // The activation and any transposing are separate passes.
  Tensor multiply_csr_on_cpu() const;

 private:
  bool has(Packed which, at::ScalarType dtype, int64_t dims) const;
  void find_layouts();
  std::optional<csr::PanelShape> find_panel() const;
  int64_t count_blocks() const;
  Tensor finish(Tensor product) const;

  const PreparedArguments& args_;
  const std::optional<Gpu> gpu_;
  const at::DimVector linear_shape_;
  const Tensor b_;
  const Tensor input_;  // may be undefined
  CsrCall csr_;
  prepared::Layouts layouts_;
};

}  // namespace spmm::ops
