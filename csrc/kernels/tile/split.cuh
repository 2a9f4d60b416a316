// float32 products on the tensor cores: a float is the exact sum of three bfloat16 terms.
#pragma once

#include "kernels/common/numeric.cuh"

namespace spmm::tile {

// The three terms of eight floats. Each 32-bit word holds two bfloat16.
struct Terms {
  uint4 at[3];  // largest first
};

// Word i takes floats i and i + 4. Where the terms cannot be exact (Inf, NaN, and below about
// 2^-110) some become NaN, which the results then show.
__device__ inline Terms split(const Pack<float, 8>& floats) {
  uint32_t words[3][4];
  uint32_t lost = 0;
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    float x = floats.at[i];
    float y = floats.at[i + 4];
#pragma unroll
    for (int term = 0; term < 2; ++term) {
      const uint32_t pair = words[term][i] = same_bits<uint32_t>(__floats2bfloat162_rn(x, y));
      x -= __uint_as_float(pair << 16);
      y -= __uint_as_float(pair & 0xffff0000u);
    }
    words[2][i] = __byte_perm(__float_as_uint(x), __float_as_uint(y), 0x7632);
    lost |= __float_as_uint(x) | __float_as_uint(y);
  }
  // Between them, words 1 and 2 reach each row and column that the eight floats can belong to.
  if (lost << 16 != 0) words[2][1] = words[2][2] = ~0u;
  Terms terms;
  memcpy(&terms, words, sizeof(terms));
  return terms;
}

// Six of the nine products of terms are made, smallest first, because tensor cores cut off where
// they add. For the same reason the running sums are kept outside them. The three left out are
// below 2^-25 of the whole.
constexpr int kTermProducts = 6;

__device__ constexpr int left_term(int product) { return 0x001102 >> 4 * product & 3; }
__device__ constexpr int right_term(int product) { return 0x010120 >> 4 * product & 3; }

// Whether sums of such products must be made again by FMA.
template <int N>
__device__ inline bool any_not_finite(const float (&sums)[N]) {
  float probe = 0;
#pragma unroll
  for (const float sum : sums) probe = fmaf(sum, 0, probe);
  return probe != 0;
}

// Adds half of the last place that the tensor cores keep, so that their cutting off rounds to
// nearest. A NaN comes out with all its bits set, and so stays one.
__device__ inline uint32_t round_to_tf32(float x) {
  const float sign_and_exponent = __uint_as_float(__float_as_uint(x) & 0xff800000u);
  return __float_as_uint(fmaf(sign_and_exponent, 0x1p-11f, x));
}

}  // namespace spmm::tile
