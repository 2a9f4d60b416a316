// The main loop's step for any card, for dense and tile-sparse products alike: a warp adds a slab
// of w times one block of `a` to sums in its registers.
#pragma once

#include "kernels/common/mma.cuh"
#include "kernels/tile/choice.h"
#include "kernels/tile/fragments.cuh"
#include "kernels/tile/split.cuh"

namespace spmm::tile {

// A fragment of floats as three of bfloat16.
struct SplitFragment {
  Fragment<__nv_bfloat16> at[3];

  __device__ explicit SplitFragment(const Fragment<float>& f) {
#pragma unroll
    for (int i = 0; i < 4; i += 2) {
      const auto& x = f.at[i];
      const auto& y = f.at[i + 1];
      const Terms terms = split(same_bits<Pack<float, 8>>(
          Pack<uint32_t, 8>{x[0], y[0], x[2], y[2], x[1], y[1], x[3], y[3]}));
#pragma unroll
      for (int term = 0; term < 3; ++term) {
        const uint4 words = terms.at[term];
        at[term].at[i][0] = words.x;
        at[term].at[i + 1][0] = words.y;
        at[term].at[i][1] = words.z;
        at[term].at[i + 1][1] = words.w;
      }
    }
  }
};

// Adds the product of the 16 rows of `left` from row 16i, and piece j of `right`.
template <typename T>
__device__ inline void mma(float (&sums)[4], const Fragment<T>& left, int i,
                           const Fragment<T>& right, int j) {
  const auto& top = left.at[2 * i];
  const auto& bottom = left.at[2 * i + 1];
#pragma unroll
  for (int k = 0; k < sizeof(T); k += 2) {
    spmm::mma<T>(sums, {top[k], bottom[k], top[k + 1], bottom[k + 1]}, right.at[j][k],
                 right.at[j][k + 1]);
  }
}

__device__ inline void round_to_tf32(Fragment<float>& f) {
#pragma unroll
  for (int i = 0; i < 16; ++i)
    f.at[i / 4][i % 4] = round_to_tf32(__uint_as_float(f.at[i / 4][i % 4]));
}

template <typename T, Math kMath, int kBlocks, bool kWAlongK>
struct Multiplier {
  BlockSums sums[kBlocks] = {};

  // Adds a slab of w times a block of `a`, whose four live bits are `quarters`.
  __device__ void add(uint32_t slab, uint32_t block, bool a_along_k, unsigned quarters) {
#pragma unroll 1
    for (int half = 0; half < 2; ++half) {
      const unsigned sides = quarters >> 2 * half & 3;
      if (sides == 0) continue;
      if constexpr (kMath == Math::kFma) {
        add_plainly(slab, block, a_along_k, half, sides);
      } else {
        add_fragments(slab, load_right(block, a_along_k, half, sides), half);
      }
    }
  }

  // Whether the sums must be made again by FMA. Every lane of the warp must call this.
  __device__ bool inexact() const {
    if constexpr (kMath != Math::kSplit) return false;
    bool any = false;
#pragma unroll
    for (int i = 0; i < 8 * kBlocks; ++i) any |= any_not_finite(sums[i / 8].at[i / 4 % 2][i % 4]);
    return __any_sync(kAllLanes, any);
  }

 private:
  __device__ static bool is_live(unsigned sides, int quad, int piece, bool along_k) {
    return sides >> outer_index<T>(quad, piece, along_k) / kQuarter & 1;
  }

  __device__ static Fragment<T> load_right(uint32_t block, bool along_k, int half, unsigned sides) {
    Fragment<T> f = along_k ? load_fragment<T, true, false>(block, half)
                            : load_fragment<T, false, false>(block, half);
    if (sides == 3) return f;
#pragma unroll
    for (int i = 0; i < 4 * sizeof(T); ++i) {
      if (!is_live(sides, threadIdx.x % kWarp / 4, i % 4, along_k)) f.at[i % 4][i / 4] = 0;
    }
    return f;
  }

  __device__ void add_fragments(uint32_t slab, Fragment<T> right, int half) {
    const auto left_of = [&](int index) {
      return load_fragment<T, kWAlongK, true>(slab + index * kBlockBytes<T>, half);
    };
    if constexpr (kMath == Math::kSplit) {
      const SplitFragment right_terms(right);
#pragma unroll
      for (int index = 0; index < kBlocks; ++index) {
        add_terms(sums[index], SplitFragment(left_of(index)), right_terms);
      }
    } else {
      if constexpr (sizeof(T) == 4) round_to_tf32(right);
#pragma unroll
      for (int index = 0; index < kBlocks; ++index) {
        Fragment<T> left = left_of(index);
        if constexpr (sizeof(T) == 4) round_to_tf32(left);
#pragma unroll
        for (int i = 0; i < 8; ++i) mma(sums[index].at[i / 4][i % 4], left, i / 4, right, i % 4);
      }
    }
  }

  __device__ static void add_terms(BlockSums& block, const SplitFragment& left,
                                   const SplitFragment& right) {
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      float part[4][4] = {};
#pragma unroll
      for (int n = 0; n < 4 * kTermProducts; ++n) {
        mma(part[n % 4], left.at[left_term(n / 4)], i, right.at[right_term(n / 4)], n % 4);
      }
#pragma unroll
      for (int n = 0; n < 16; ++n) block.at[i][n / 4][n % 4] += part[n / 4][n % 4];
    }
  }

  struct Patch {
    float at[4][4];  // by piece, then k
  };

  template <bool kAlongK>
  __device__ static Patch load_patch(uint32_t block, int quad, int k) {
    Patch patch;
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      if constexpr (sizeof(T) == 4 || kAlongK) {
        const int outer = outer_index<T>(quad, kAlongK ? i : 0, kAlongK);
        const auto four = load_shared<Pack<T, 4>>(
            block + (kAlongK ? block_offset<T>(outer, k) : block_offset<T>(k + i, outer)));
#pragma unroll
        for (int j = 0; j < 4; ++j) (kAlongK ? patch.at[i][j] : patch.at[j][i]) = widen(four.at[j]);
      } else {
#pragma unroll
        for (int j = 0; j < 4; ++j) {
          patch.at[i][j] =
              widen(load_shared<T>(block + block_offset<T>(k + j, outer_index<T>(quad, i, false))));
        }
      }
    }
    return patch;
  }

  __device__ void add_plainly(uint32_t slab, uint32_t block, bool along_k, int half,
                              unsigned sides) {
    const int lane = lane_index();
#pragma unroll 1
    for (int k = half * kQuarter; k < (half + 1) * kQuarter; k += 4) {
      Patch right[2];
#pragma unroll
      for (int e = 0; e < 2; ++e) {
        const int quad = lane % 4 * 2 + e;
        right[e] = along_k ? load_patch<true>(block, quad, k) : load_patch<false>(block, quad, k);
        if (sides == 3) continue;
#pragma unroll
        for (int i = 0; i < 16; ++i) {
          if (!is_live(sides, quad, i / 4, along_k)) right[e].at[i / 4][i % 4] = 0;
        }
      }
#pragma unroll
      for (int index = 0; index < kBlocks; ++index) {
        const Patch left = load_patch<kWAlongK>(slab + index * kBlockBytes<T>, lane / 4, k);
#pragma unroll
        for (int n = 0; n < 128; ++n) {
          const int row = n / 8 % 4, piece = n / 2 % 4, e = n % 2, at = n / 32;
          float& sum = sums[index].at[row / 2][piece][row % 2 * 2 + e];
          sum = fmaf(left.at[row][at], right[e].at[piece][at], sum);
        }
      }
    }
  }
};

}  // namespace spmm::tile
