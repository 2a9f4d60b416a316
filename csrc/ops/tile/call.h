// The checks of the dense and tile-sparse operators, and their ways that need no kernel of ours.
#pragma once

#include "kernels/tile/choice.h"
#include "ops/common/arguments.h"
#include "ops/tile/ops.h"

namespace spmm::ops {

// The checked operands of activation(beta * input + alpha * (w @ a)).
struct MatrixProduct {
  const char* op;
  Tensor w;
  Tensor a;
  Tensor input{};  // of the result's shape; undefined where nothing is added
  double alpha = 1;
  double beta = 0;
  Activation activation = Activation::kNone;

  std::array<int64_t, 2> shape() const { return {w.size(0), a.size(1)}; }

  // Describes the product for the kernels, but for which tiles are live. `out` may be undefined.
  tile::Problem problem(const Tensor& out) const;

  // Computes the product with PyTorch, which multiplies every tile. `out` may be `input`.
  void multiply_with_aten(Tensor out) const;
};

MatrixProduct checked_gemm(const char* op, const Tensor& a, const Tensor& b,
                           const std::optional<Tensor>& c, const at::Scalar& alpha,
                           const at::Scalar& beta);

// Also checks that c can be written; a and b are copied if they may share its memory.
MatrixProduct checked_gemm_into(const Tensor& c, const Tensor& a, const Tensor& b,
                                const at::Scalar& alpha, const at::Scalar& beta);

MatrixProduct checked_tile_mm(const Tensor& w, const Tensor& a);

// The transpose of the layer's product, so that x is the tile-sparse operand.
MatrixProduct checked_linear(const char* op, const Tensor& x, const Tensor& weight,
                             const std::optional<Tensor>& bias, std::string_view activation);

// Computes the layer as nn.Linear does, from what `checked_linear` has passed.
Tensor linear_with_aten(const Tensor& x, const MatrixProduct& product);

// The result of a linear layer, and the view of it that the transposed product fills.
std::pair<Tensor, Tensor> linear_result(const Tensor& x, int64_t features);

// Which tiles of `a` take part: those of the mask, or without one those that are not all zero.
struct Tiling {
  int64_t tile = tile::kBlock;
  Tensor mask{};
};

Tiling checked_tiling(const char* op, const Tensor& a, std::optional<int64_t> tile,
                      const std::optional<Tensor>& mask);

tile::Kernel parse_tile_kernel(const char* op, std::string_view name);

// These two run on any device, with no wait.
Tensor tile_mask_with_aten(const Tensor& a, int64_t tile);
Tensor without_dead_tiles(const Tensor& a, const Tiling& tiling);

// A problem that holds only `a` and its sizes, which is all that the scan reads.
tile::Problem scan_problem(const char* op, const Tensor& a);

}  // namespace spmm::ops
