// The 32 x 32 blocks that hold an entry, strip after strip of 32 rows. kernels/tile/problem.h
// describes the live `words`. `strips` gives the first block of each strip, and `steps` where along
// its strip each block lies. `values` has the blocks, each by rows.
#pragma once

#include "kernels/common/indices.h"
#include "kernels/prepared/slab.h"

namespace spmm::prepared {

constexpr int kBlockSize = tile::kBlock * tile::kBlock;

struct Blocks {
  const uint32_t* words;
  TileStarts strips;
  const int32_t* steps;
  const void* values;  // a plan has none

  explicit Blocks(const Product& product)
      : words(static_cast<const uint32_t*>(product.packed.parts[0])),
        strips(product, 1),
        steps(static_cast<const int32_t*>(product.packed.parts[2])),
        values(product.packed.parts[3]) {}

  // The number of that block, or -1 if it is not stored.
  SPMM_HOST_DEVICE int64_t find(int64_t strip, int step) const {
    const int end = strips.at(strip + 1);
    const int64_t found =
        first_where(strips.at(strip), end, [&](int64_t at) { return steps[at] >= step; });
    return found < end && steps[found] == step ? found : -1;
  }

  template <typename Bits, typename Put>
  SPMM_HOST_DEVICE void visit(int64_t band, int tile, int lane, int lanes, const Put& put) const {
    for (int half = 0; half < 2; ++half) {
      const int64_t block = find(band, 2 * tile + half);
      for (int run = lane; block >= 0 && run < kBlockSize / 8; run += lanes) {
        const auto what = static_cast<const Run<Bits, 8>*>(values)[block * (kBlockSize / 8) + run];
        for (int i = 0; i < 8; ++i) put(run / 4, half * tile::kBlock + run % 4 * 8 + i, what.at[i]);
      }
    }
  }
};

// Enqueues the tile kernels on them.
void multiply_blocks(const Product& product, const Blocks& blocks, const Launch& launch);

}  // namespace spmm::prepared
