#pragma once

#include "kernels/common/numeric.cuh"

namespace spmm::spike {

// A float as the sum of three bfloat16 terms, each in the top half of its word. They are cut off
// and not rounded, so none overflows; and go smallest first, as tensor cores cut off where they
// add.
struct Terms {
  uint32_t bits[3];

  __device__ explicit Terms(float x) {
    const float rest = isfinite(x) ? x - top_half(x) : 0;
    bits[2] = x != x ? ~0u : __float_as_uint(x);  // a NaN may have only low bits
    bits[1] = __float_as_uint(rest);
    bits[0] = __float_as_uint(rest - top_half(rest));
  }

 private:
  __device__ static float top_half(float x) {
    return __uint_as_float(__float_as_uint(x) & 0xffff0000u);
  }
};

}  // namespace spmm::spike
