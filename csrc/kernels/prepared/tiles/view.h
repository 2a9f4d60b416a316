// Half-precision weights as compressed tiles of 32 x 64, for the tensor cores. It
// multiplies absent entries as zeros.
//
// Tiles run along each band of 32 rows. `starts` gives the first entry of each, counting in fours.
// An entry has one of `values`, and 16 bits of `places` that say where it lies among the tile's MMA
// fragments. A tile is padded to whole fours with places past its end.
#pragma once

#include "kernels/prepared/slab.h"

namespace spmm::prepared {

struct Tiles {
  static constexpr uint32_t kPlaces = kTileRows * kTileColumns;

  TileStarts starts;
  const void* places;  // [4 * fours]
  const void* values;  // [4 * fours]

  explicit Tiles(const Product& product)
      : starts(product), places(product.packed.parts[1]), values(product.packed.parts[2]) {}

  SPMM_HOST_DEVICE int start(int64_t band, int tile) const {
    return starts.at(starts.number(band, tile));
  }

  // A place is its fragment, lane, register and half, from the high bits down.
  template <typename Bits, typename Put>
  SPMM_HOST_DEVICE void visit(int64_t band, int tile, int lane, int lanes, const Put& put) const {
    const int end = start(band, tile + 1);
    for (int four = start(band, tile) + lane; four < end; four += lanes) {
      const auto where = static_cast<const Run<uint16_t, 4>*>(places)[four];
      const auto what = static_cast<const Run<Bits, 4>*>(values)[four];
      for (int i = 0; i < 4; ++i) {
        const uint32_t at = where.at[i];
        if (at >= kPlaces) continue;
        put((at >> 6 & 16) | (at << 2 & 8) | (at >> 5 & 7),
            (at >> 4 & 32) | (at & 24) | (at >> 6 & 4) | (at >> 1 & 2) | (at & 1), what.at[i]);
      }
    }
  }
};

}  // namespace spmm::prepared
