#pragma once

#include "kernels/tile/split.cuh"

namespace spmm::fused {

// As `tile::split`, for products with spikes. The terms are cut off and not rounded, so that none
// overflows; and an Inf or a NaN is the first term alone.
__device__ inline tile::Terms cut_off_terms(const Pack<float, 8>& floats) {
  const auto below_top = [](float x) {
    return x - __uint_as_float(__float_as_uint(x) & 0xffff0000u);
  };
  uint32_t bits[3][8];
#pragma unroll
  for (int i = 0; i < 8; ++i) {
    const float x = floats.at[i];
    const float rest = isfinite(x) ? below_top(x) : 0;
    bits[0][i] = x != x ? ~0u : __float_as_uint(x);  // a NaN may have only low bits
    bits[1][i] = __float_as_uint(rest);
    bits[2][i] = __float_as_uint(below_top(rest));
  }
  Pack<uint32_t, 12> words;
#pragma unroll
  for (int i = 0; i < 12; ++i) {
    words.at[i] = __byte_perm(bits[i / 4][i % 4], bits[i / 4][i % 4 + 4], 0x7632);
  }
  return same_bits<tile::Terms>(words);
}

// Where the splitting functions want the ith of eight floats, for their terms to keep that order.
__device__ constexpr int place_of(int i) { return i / 2 + i % 2 * 4; }

}  // namespace spmm::fused
