// The signatures of the products of spikes.
#include "ops/common/family.h"
#include "ops/spike/ops.h"

namespace spmm::ops {

TORCH_LIBRARY_FRAGMENT(spmm, m) {
  Family family(m, "spike");

  m.def("spike_mm(Tensor spikes, Tensor weight, str? kernel=None) -> Tensor",
        {at::Tag::pt2_compliant_tag});

  // activation(spikes @ weight + bias). Exported programs hold calls of this, so its signature is
  // fixed. `terms` are from `_spike_terms`, whose version is `layout`; `path` is a kernel of
  // spike_mm.
  family.product<SpikeMm>(
      "_spike_mm(Tensor spikes, Tensor weight, Tensor? bias, Tensor? terms, int layout, "
      "str activation, str? path) -> Tensor");

  // The bfloat16 terms of float32 weights and their bias on a GPU; empty if they would be of no
  // use.
  m.def("_spike_terms(Tensor weight, Tensor? bias) -> Tensor");

  // The kernel of `_spike_mm` on a GPU, for a layer with its terms, and the reason.
  m.def("_spike_explain(Tensor spikes, Tensor weight, int generation) -> str[]");
}

}  // namespace spmm::ops
