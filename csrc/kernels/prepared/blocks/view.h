// The 32 x 32 blocks that hold an entry, strip after strip of 32 rows. kernels/tile/problem.h
// describes the live `words`. `strips` gives the first block of each strip, and `steps` where along
// its strip each block lies. `values` has the blocks, each by rows.
#pragma once

#include "kernels/prepared/slab.h"

namespace spmm::prepared {

constexpr int kBlockSize = tile::kBlock * tile::kBlock;

struct Blocks {
  const uint32_t* words;
  const int32_t* strips;
  const int32_t* steps;
  const void* values;  // a plan has none
  int count;

  explicit Blocks(const Product& product)
      : words(static_cast<const uint32_t*>(product.packed.parts[0])),
        strips(static_cast<const int32_t*>(product.packed.parts[1])),
        steps(static_cast<const int32_t*>(product.packed.parts[2])),
        values(product.packed.parts[3]),
        count(static_cast<int>(product.packed.numbers[0])) {}

  SPMM_HOST_DEVICE int start(int64_t strip) const {
    const int stored = strips[strip];
    return stored < 0 ? 0 : stored < count ? stored : count;
  }

  // The number of that block, or -1 if it is not stored.
  SPMM_HOST_DEVICE int find(int64_t strip, int step) const {
    for (int low = start(strip), high = start(strip + 1); low < high;) {
      const int middle = (low + high) / 2;
      if (steps[middle] == step) return middle;
      steps[middle] < step ? low = middle + 1 : high = middle;
    }
    return -1;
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

}  // namespace spmm::prepared
