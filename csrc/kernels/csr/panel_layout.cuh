// The layout in which the panel kernel reads `a`, rebuilt on every call.
//
// The rows are cut into slices of 32, a lane each, and the columns into phases, one for each
// filling of shared memory. A slice is a list of steps of 32 entries, phase after phase. Each phase
// takes as many steps as its fullest row needs, and the other rows are padded with gaps.
#pragma once

#include "kernels/common/numeric.cuh"
#include "kernels/csr/kernels.h"

namespace spmm::csr {

template <typename T>
struct alignas(2 * sizeof(Accumulator<T>)) PanelEntry {
  static constexpr int kGap = -1;

  int offset;  // in bytes, of the row of b within the phase's buffer; or kGap
  Accumulator<T> weight;
};

template <typename T>
__device__ PanelEntry<T>* slice_entries(const PanelLayout& layout, const PanelShape& shape,
                                        int64_t slice) {
  return static_cast<PanelEntry<T>*>(layout.entries) +
         slice * (shape.capacity + kPanelLookahead) * kWarp;
}

}  // namespace spmm::csr
