// Keeps float32 accuracy over any K. The error of one running sum grows with its length, so now and
// then a thread moves its sums from their registers into subtotals in local memory.
#pragma once

#include "kernels/common/numeric.cuh"

namespace spmm::tile {

template <int N>
class Subtotals {
 public:
  // Moves the running sums into the subtotals. `sum(i)` is a reference to the ith running sum,
  // which keeps what the subtotal cannot hold.
  template <typename Sum>
  __device__ void take(bool is_first, Sum&& sum) {
    float* own = in_memory();
#pragma unroll
    for (int i = 0; i < N; ++i) {
      float total = is_first ? 0 : own[i];
      sum(i) = add_keeping_rest(total, sum(i));
      own[i] = total;
    }
  }

  // Adds the subtotals back to the running sums. `take` must have been called.
  template <typename Sum>
  __device__ void give_back(Sum&& sum) {
    const float* own = in_memory();
#pragma unroll
    for (int i = 0; i < N; ++i) sum(i) += own[i];
  }

 private:
  // A zero that the compiler cannot see keeps the array out of the main loop's registers.
  __device__ float* in_memory() { return at_ + (gridDim.z - 1); }

  float at_[N];
};

}  // namespace spmm::tile
