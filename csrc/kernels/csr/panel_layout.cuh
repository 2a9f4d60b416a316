// The layout in which the panel kernel reads `a`, rebuilt on every call.
//
// The rows are cut into slices of 32, a lane each, and the columns into phases, one for each
// filling of shared memory. A slice is a list of steps of 32 entries, phase after phase. A phase
// takes as many steps as the row with the most entries left in its columns. The next phase's
// columns are on chip already, so the other rows work ahead in those; only a row with nothing left
// in either gets a gap. At 40 entries a row, that cuts the gaps from 41% of the steps to 18%.
#pragma once

#include "kernels/common/numeric.cuh"
#include "kernels/csr/kernels.h"

namespace spmm::csr {

template <typename T>
struct alignas(2 * sizeof(Accumulator<T>)) PanelEntry {
  static constexpr int kGap = -1;

  int offset;  // in bytes, of the row of b from the start of the phase's buffer; or kGap
  Accumulator<T> weight;
};

template <typename T>
__device__ PanelEntry<T>* slice_entries(const PanelLayout& layout, const PanelShape& shape,
                                        int64_t slice) {
  return static_cast<PanelEntry<T>*>(layout.entries) +
         slice * (shape.capacity + kPanelLookahead) * kWarp;
}

}  // namespace spmm::csr
