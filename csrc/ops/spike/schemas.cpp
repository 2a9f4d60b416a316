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

  // Its kernel on that GPU, and the reason.
  m.def("_spike_explain(Tensor spikes, Tensor weight, int[] gpu, int generation) -> str[]");
}

}  // namespace spmm::ops
