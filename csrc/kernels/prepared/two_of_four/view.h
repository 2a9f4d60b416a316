// Half-precision weights with at most two entries in every four adjacent columns, for the sparse
// tensor cores. It multiplies absent entries as zeros.
//
// For each tile of each band, in the order of MMA fragments: 1024 `values`, and in `pairs` two bits
// for each, which give its column among its four. The packer names the axes of both.
#pragma once

#include "kernels/prepared/slab.h"

namespace spmm::prepared {

struct TwoOfFour {
  const uint32_t* pairs;
  const void* values;
  int band_tiles;

  explicit TwoOfFour(const Product& product)
      : pairs(static_cast<const uint32_t*>(product.packed.parts[0])),
        values(product.packed.parts[1]),
        band_tiles(static_cast<int>(ceil_div(product.problem.inner, kTileColumns))) {}

  template <typename Bits, typename Put>
  SPMM_HOST_DEVICE void visit(int64_t band, int tile, int lane, int lanes, const Put& put) const {
    const int64_t number = band * band_tiles + tile;
    for (int run = lane; run < 128; run += lanes) {
      const int row_half = run >> 6;
      const int column_half = run >> 5 & 1;
      const int row = run >> 2 & 7;
      const int low = run >> 1 & 1;
      const int high = run & 1;
      const auto what = static_cast<const Run<Bits, 8>*>(values)[number * 128 + run];
      const auto words =
          reinterpret_cast<const Run<uint32_t, 4>*>(pairs)[(number * 8 + row) * 2 + column_half];
      for (int i = 0; i < 8; ++i) {
        const int middle = i >> 2;
        const int eight = i >> 1 & 1;
        const uint32_t word = row_half == 0 ? words.at[i >> 1 & 2] : words.at[i >> 1 | 1];
        const uint32_t column = word >> 2 * (eight * 8 + low * 4 + high * 2 + i % 2) & 3;
        put(row_half * 16 + eight * 8 + row,
            column_half * 32 + high * 16 + middle * 8 + low * 4 + column, what.at[i]);
      }
    }
  }
};

}  // namespace spmm::prepared
