// The layout in which the panel kernel reads `a`.
//
// The rows are cut into slices of 32, a lane each, sorted by length within the slice. The columns
// are cut into phases, one for each buffer's worth of b. A slice is a list of steps, phase after
// phase, and a step gives each lane two entries (one in float64). A phase takes as many steps as
// the row with the most entries left in its columns. The other rows work ahead in the window of
// phases that are on chip already; only a row with nothing left there gets a gap.
#pragma once

#include "kernels/common/numeric.cuh"
#include "kernels/csr/kernels.h"

namespace spmm::csr {

template <typename T>
struct alignas(2 * sizeof(T)) PanelEntry {
  using Row = std::conditional_t<sizeof(T) == 2, uint16_t, uint32_t>;
  static constexpr Row kGap = static_cast<Row>(-1);

  Row row;  // the row of b, counting from the phase's first; or kGap
  T weight;
};

template <typename T>
using PanelStep = Pack<PanelEntry<T>, panel_step_entries(sizeof(T))>;

// One slice's part of the layout.
template <typename T>
struct PanelSlice {
  const PanelLayout& layout;
  const PanelShape& shape;
  int64_t index;

  // For each lane, its row within the slice.
  __device__ uint8_t* order() const {
    return reinterpret_cast<uint8_t*>(layout.table + index * shape.table_words());
  }

  // For each phase, its number of steps. The first number is -1 if the slice did not fit.
  __device__ int* step_counts() const { return reinterpret_cast<int*>(order() + kSliceRows); }

  __device__ PanelStep<T>* steps() const {
    return static_cast<PanelStep<T>*>(layout.steps) + index * shape.stored_steps() * kSliceRows;
  }
};

}  // namespace spmm::csr
