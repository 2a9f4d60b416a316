// The signatures of the dense and tile-sparse products.
#include "ops/common/family.h"
#include "ops/tile/ops.h"

namespace spmm::ops {

TORCH_LIBRARY_FRAGMENT(spmm, m) {
  Family family(m, "tile");

  family.product<Gemm>(
      "gemm(Tensor a, Tensor b, Tensor? c=None, *, Scalar alpha=1, Scalar beta=0) -> Tensor");
  m.def("gemm_(Tensor(a!) c, Tensor a, Tensor b, *, Scalar alpha=1, Scalar beta=0) -> Tensor(a!)",
        {at::Tag::pt2_compliant_tag});
  family.without_gradient<GemmInto>(
      "_gemm_into(Tensor(a!) c, Tensor a, Tensor b, Scalar alpha, Scalar beta) -> ()");
  family.without_gradient<TileMask>("tile_mask(Tensor a, int tile=32) -> Tensor");
  family.product<TileMm>(
      "tile_mm(Tensor w, Tensor a, int? tile=None, Tensor? mask=None, str? kernel=None) -> Tensor");

  // activation(x @ weight.T + bias), skipping the zero tiles of x. Exported programs hold calls of
  // this, so its signature is fixed. `path` is "auto", "dense" or a kernel of tile_mm.
  family.product<TileLinear>(
      "_tile_linear(Tensor x, Tensor weight, Tensor? bias, str activation, str path) -> Tensor");

  // The kernel of gemm or tile_mm and the reason, for code of a generation of tile/choice.h.
  m.def("_tile_explain(Tensor w, Tensor a, bool is_gemm, int[]? gpu, int generation) -> str[]");

  // gemm on one of our kernels, which `skips` zero tiles or not, for tests and tuning.
  m.def(
      "_tile_tuned(Tensor w, Tensor a, Tensor? c=None, *, float alpha=1, float beta=0, "
      "bool skips=True, str kernel=\"pipelined\", bool? small_regions=None, bool? pairs=None, "
      "int? window=None) -> Tensor");

  // What the code loaded on a CUDA tensor's device can do; see tile/choice.h.
  m.def("_generation(Tensor like) -> int");
}

}  // namespace spmm::ops
