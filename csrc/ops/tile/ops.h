// The dense and tile-sparse operators.
#pragma once

#include "ops/common/operator.h"

namespace spmm::ops {

using Gemm = Operator<"spmm::gemm", "spmm::gemm",
                      Tensor(const Tensor& a, const Tensor& b, const std::optional<Tensor>& c,
                             const at::Scalar& alpha, const at::Scalar& beta)>;

using GemmInto = Operator<"spmm::_gemm_into", "spmm::gemm_",
                          void(const Tensor& c, const Tensor& a, const Tensor& b,
                               const at::Scalar& alpha, const at::Scalar& beta)>;

using TileMm = Operator<"spmm::tile_mm", "spmm::tile_mm",
                        Tensor(const Tensor& w, const Tensor& a, std::optional<int64_t> tile,
                               const std::optional<Tensor>& mask, KernelName kernel)>;

using TileLinear =
    Operator<"spmm::_tile_linear", "TileSparseLinear",
             Tensor(const Tensor& x, const Tensor& weight, const std::optional<Tensor>& bias,
                    std::string_view activation, std::string_view path)>;

using TileMask =
    Operator<"spmm::tile_mask", "spmm::tile_mask", Tensor(const Tensor& a, int64_t tile)>;

constexpr const char* kTileMask = TileMask::kShownName;

}  // namespace spmm::ops
