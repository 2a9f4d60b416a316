// The main loop's step for any card, for dense and tile-sparse products alike: a warp adds one
// block of w times the live blocks of a few strips of `a` to sums in its registers.
#pragma once

#include "kernels/common/mma.cuh"
#include "kernels/tile/choice.h"
#include "kernels/tile/fragments.cuh"
#include "kernels/tile/split.cuh"
#include "kernels/tile/walk.cuh"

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

template <typename T, Math kMath, bool kWAlongK>
class Multiplier {
 public:
  BlockSums sums[kLockstepStrips] = {};

  // The addresses are those of the first stage, where `of_a` has a block for each strip.
  __device__ Multiplier(uint32_t of_w, uint32_t of_a, bool a_along_k)
      : of_w_(pinned(of_w + (kMath == Math::kFma ? 0 : fragment_origin<T, true>(kWAlongK)))),
        of_a_(pinned(of_a + (kMath == Math::kFma ? 0 : fragment_origin<T, false>(a_along_k)))),
        a_along_k_(a_along_k) {}

  // Adds the stage that lies `offset` bytes on. It skips a strip whose four `quarters` are dead.
  __device__ void add(uint32_t offset, unsigned quarters) {
    if constexpr (kMath == Math::kFma) {
      add_plainly(offset, quarters);
    } else {
      a_along_k_ ? add_fragments<true>(offset, quarters) : add_fragments<false>(offset, quarters);
    }
  }

  // Whether the sums must be made again by FMA. Every lane of the warp must call this.
  __device__ bool inexact() const {
    if constexpr (kMath != Math::kSplit) return false;
    bool any = false;
#pragma unroll
    for (int i = 0; i < 8 * kLockstepStrips; ++i)
      any |= any_not_finite(sums[i / 8].at[i / 4 % 2][i % 4]);
    return __any_sync(kAllLanes, any);
  }

 private:
  template <typename Body>
  __device__ void for_live_strips(uint32_t offset, unsigned quarters, Body&& body) {
#pragma unroll
    for (int strip = 0; strip < kLockstepStrips; ++strip) {
      if ((quarters & strip_bits(strip)) != 0)
        body(sums[strip], of_a_ + offset + strip * kBlockBytes<T>);
    }
  }

  template <bool kAAlongK>
  __device__ void add_fragments(uint32_t offset, unsigned quarters) {
    constexpr int kHalves = sizeof(T) == 2 ? 2 : 1;  // that the registers have room for
#pragma unroll kMath == Math::kSplit ? 1 : 2
    for (int half = 0; half < 2; half += kHalves) {
      const auto left = [&](int i) {
        return as_operand(load_fragment<T, kWAlongK, true>(of_w_ + offset, half + i));
      };
      const auto first = left(0), last = kHalves == 2 ? left(1) : first;
      for_live_strips(offset, quarters, [&](BlockSums& own, uint32_t origin) {
        const auto right = [&](int i) {
          return as_operand(load_fragment<T, kAAlongK, false>(origin, half + i));
        };
        add_product(own, first, right(0));
        if constexpr (kHalves == 2) add_product(own, last, right(1));
      });
    }
  }

  __device__ static auto as_operand(Fragment<T> f) {
    if constexpr (kMath == Math::kSplit) {
      return SplitFragment(f);
    } else {
      if constexpr (sizeof(T) == 4) round_to_tf32(f);
      return f;
    }
  }

  __device__ static void add_product(BlockSums& block, const Fragment<T>& left,
                                     const Fragment<T>& right) {
#pragma unroll
    for (int i = 0; i < 8; ++i) mma(block.at[i / 4][i % 4], left, i / 4, right, i % 4);
  }

  __device__ static void add_product(BlockSums& block, const SplitFragment& left,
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

  __device__ void add_plainly(uint32_t offset, unsigned quarters) {
    const int lane = lane_index();
#pragma unroll 1
    for (int k = 0; k < kBlock; k += 4) {
      const Patch left = load_patch<kWAlongK>(of_w_ + offset, lane / 4, k);
      for_live_strips(offset, quarters, [&](BlockSums& own, uint32_t block) {
#pragma unroll
        for (int e = 0; e < 2; ++e) {
          const int quad = lane % 4 * 2 + e;
          const Patch right =
              a_along_k_ ? load_patch<true>(block, quad, k) : load_patch<false>(block, quad, k);
#pragma unroll
          for (int n = 0; n < 64; ++n) {
            const int row = n / 4 % 4, piece = n % 4, at = n / 16;
            float& sum = own.at[row / 2][piece][row % 2 * 2 + e];
            sum = fmaf(left.at[row][at], right.at[piece][at], sum);
          }
        }
      });
    }
  }

  uint32_t of_w_;
  uint32_t of_a_;
  bool a_along_k_;
};

}  // namespace spmm::tile
