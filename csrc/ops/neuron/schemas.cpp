// The signature of the operator behind all neurons; front.cpp has the public ones.
#include "ops/common/family.h"
#include "ops/neuron/ops.h"

namespace spmm::ops {

TORCH_LIBRARY_FRAGMENT(spmm, m) {
  Family family(m, "neuron");

  // Exported programs hold calls of this, so it only ever gains arguments with defaults. call.h
  // describes the lists.
  family.forward_only<Neurons>(
      "_lif(Tensor x, Tensor[] weight, Tensor beta, Tensor threshold, Tensor[] state, "
      "Tensor? bias, float alpha, float offset, float v_reset, str reset, str timing, "
      "bool inclusive, bool counts, Tensor? gain=None, bool trace=False) -> Tensor[]");
}

}  // namespace spmm::ops
