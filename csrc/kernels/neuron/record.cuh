// One neuron's input and output for the recurrent kernels.
#pragma once

#include "kernels/common/numeric.cuh"
#include "kernels/neuron/sequence.h"

namespace spmm::neuron {

template <typename T>
__device__ const T* dense_input(const Sequence& s, int step, int64_t row, int column) {
  return static_cast<const T*>(s.x.data) + step * s.x.batch_stride + row * s.x.row_stride +
         column * s.x.col_stride;
}

// Writes all that is wanted of the spikes of some steps, which have a bit each.
template <typename T>
__device__ void record(const Sequence& s, const Recurrence& r, int first, int length,
                       int64_t neuron, uint32_t spikes) {
  if (s.counts != nullptr && (first == 0 || spikes != 0))
    s.count(neuron, __popc(spikes), first == 0);
  int64_t place = first * s.neurons() + neuron;
  if (s.spikes != nullptr) {
#pragma unroll 1
    for (int t = 0; t < length; ++t, place += s.neurons()) {
      static_cast<T*>(s.spikes)[place] = narrow<T>(Accumulator<T>(spikes >> t & 1));
    }
  } else if (s.flags != nullptr) {
#pragma unroll 1
    for (int t = 0; t < length; ++t, place += s.neurons()) s.flags[place] = spikes >> t & 1;
  }
#pragma unroll 1
  for (int t = max(static_cast<int>(s.steps) - r.delay - first, 0); t < length; ++t) {
    r.kept(s, first + t)[neuron] = spikes >> t & 1;
  }
}

}  // namespace spmm::neuron
