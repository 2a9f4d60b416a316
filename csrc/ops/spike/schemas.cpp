// The signatures of the products of spikes.
#include "ops/common/family.h"
#include "ops/spike/ops.h"

namespace spmm::ops {

TORCH_LIBRARY_FRAGMENT(spmm, m) {
  Family family(m, "spike");

  m.def("spike_mm(Tensor spikes, Tensor weight, str? kernel=None) -> Tensor",
        {at::Tag::pt2_compliant_tag});

  // activation(spikes @ weight + bias). Exported programs hold calls of this, so its signature is
  // fixed. `path` is a kernel of spike_mm.
  family.product<SpikeMm>(
      "_spike_product(Tensor spikes, Tensor weight, Tensor? bias, str activation, str? path) "
      "-> Tensor");

  // The same with the arrays of CSR weights, which have so many columns. Its signature is fixed
  // too.
  family.product<SparseSpikeMm>(
      "_spike_sparse_product(Tensor spikes, Tensor crow, Tensor col, Tensor values, int columns, "
      "Tensor? bias, str activation, str? path) -> Tensor");

  // Its kernel on that GPU, and the reason. For sparse weights, `weight` only gives their shape.
  m.def(
      "_spike_explain(Tensor spikes, Tensor weight, int[] gpu, int generation, bool "
      "is_sparse=False) -> str[]");
}

}  // namespace spmm::ops
