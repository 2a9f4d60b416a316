// One neuron's input and output at one step, for the recurrent kernels.
#pragma once

#include "kernels/common/numeric.cuh"
#include "kernels/neuron/sequence.h"

namespace spmm::neuron {

template <typename T>
__device__ T dense_input(const Sequence& s, int step, int64_t row, int column) {
  return load_global<T>(static_cast<const T*>(s.x.data) + step * s.x.batch_stride +
                        row * s.x.row_stride + column * s.x.col_stride);
}

// Writes all that is wanted of this step, but for counts.
template <typename T, int kCount>
__device__ void record(const Sequence& s, const Recurrence& r, int step, int64_t neuron,
                       const Accumulator<T> (&state)[kCount], bool fired) {
  const int64_t place = step * s.neurons() + neuron;
  if (s.spikes != nullptr) static_cast<T*>(s.spikes)[place] = narrow<T>(Accumulator<T>(fired));
  if (s.flags != nullptr) s.flags[place] = fired;
  s.trace(state, place);
  if (bool* kept = r.kept(s, step)) kept[neuron] = fired;
}

}  // namespace spmm::neuron
