// Blocks in shared memory, and the pieces of them that a warp's lanes hold for the tensor cores.
#pragma once

#include "kernels/common/mma.cuh"
#include "kernels/tile/problem.h"

namespace spmm::tile {

template <typename T>
constexpr int kBlockBytes = kBlock* kBlock * sizeof(T);

// Where an element lies in a block, in bytes. A block is 32 lines, whose vectors are shuffled as
// the copy engine's swizzle does it. Its address is a multiple of its size.
template <typename T>
__device__ inline uint32_t block_offset(int line, int element) {
  const int turn = sizeof(T) == 4 ? line % 8 : line / 2 % 4;
  return (line * kBlock + element) * sizeof(T) ^ turn * kVectorBytes;
}

// The address of the element so many lines and elements further on, where neither number shares a
// bit with the first element's own. With constants, most of this folds into the load.
template <typename T>
__device__ inline uint32_t moved(uint32_t address, int lines, int elements) {
  const uint32_t offset = block_offset<T>(lines, elements);
  return (address ^ offset % 128) + offset / 128 * 128;
}

// The 32 outer indices of a block are dealt to eight quads of lanes, four to each. Floats whose
// lines do not run along k are dealt as whole vectors, in an order that avoids bank conflicts.
template <typename T>
__device__ inline int outer_index(int quad, int piece, bool along_k) {
  return sizeof(T) == 4 && !along_k ? quad / 2 * 4 + quad % 2 * 16 + piece : quad + 8 * piece;
}

// A lane's part of 32 outer indices by 16 of k: four elements along k for each of its quad's four.
template <typename T>
struct Fragment {
  uint32_t at[4][sizeof(T)];
};

// Where in a block this lane's first load of a fragment points. kLeft orders the registers as an
// MMA wants its left operand.
template <typename T, bool kLeft>
__device__ inline uint32_t fragment_origin(bool along_k) {
  const int lane = lane_index();
  if (sizeof(T) == 4 && !along_k)
    return block_offset<T>(lane % 4, outer_index<T>(lane / 4, 0, false));
  // Each load is two pieces by two vectors along k; these are the ones that this lane points at.
  const int piece = kLeft ? lane / 8 % 2 : lane / 16;
  const int k = (kLeft ? lane / 16 : lane / 8 % 2) * kVector<T>;
  return along_k ? block_offset<T>(piece * 8 + lane % 8, k)
                 : block_offset<T>(k + lane % 8, piece * 8);
}

// `origin` is a block's address plus the lane's fragment_origin. `half` picks the first or the
// second 16 of the block's 32 along k.
template <typename T, bool kAlongK, bool kLeft>
__device__ inline Fragment<T> load_fragment(uint32_t origin, int half) {
  Fragment<T> f;
  if constexpr (sizeof(T) == 4 && !kAlongK) {
#pragma unroll
    for (int j = 0; j < 4; ++j) {
      const auto r = load_shared<Pack<uint32_t, 4>>(moved<T>(origin, half * kQuarter + j * 4, 0));
#pragma unroll
      for (int piece = 0; piece < 4; ++piece) f.at[piece][j] = r.at[piece];
    }
  } else {
#pragma unroll
    for (int i = 0; i < 4; i += 2) {
#pragma unroll
      for (int j = 0; j < sizeof(T); j += 2) {
        const int k = half * kQuarter + j * kVector<T>;
        const uint4 r = load_matrices<!kAlongK>(kAlongK ? moved<T>(origin, i * 8, k)
                                                        : moved<T>(origin, k, i * 8));
        f.at[i][j] = r.x;
        f.at[i + 1][j] = kLeft ? r.y : r.z;
        f.at[i][j + 1] = kLeft ? r.z : r.y;
        f.at[i + 1][j + 1] = r.w;
      }
    }
  }
  return f;
}

// A lane's part of 32 x 32 sums. at[i][j][e] is in the row of piece 2i + e / 2 of the lane's quad,
// and in the column of piece j of quad 2 * (lane % 4) + e % 2.
struct BlockSums {
  float at[2][4][4];
};

}  // namespace spmm::tile
