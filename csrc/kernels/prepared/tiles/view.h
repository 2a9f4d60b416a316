// Half-precision weights as compressed tiles of 32 x 64, for a few rows of x at a time. It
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

  const int32_t* starts;  // [tiles + 1]
  const void* places;     // [4 * fours]
  const void* values;     // [4 * fours]
  int fours;
  int band_tiles;

  explicit Tiles(const Product& product)
      : starts(static_cast<const int32_t*>(product.packed.parts[0])),
        places(product.packed.parts[1]),
        values(product.packed.parts[2]),
        fours(static_cast<int>(product.packed.numbers[0])),
        band_tiles(static_cast<int>(ceil_div(product.problem.inner, kTileColumns))) {}

  SPMM_HOST_DEVICE int start(int64_t band, int tile) const {
    const int stored = starts[band * band_tiles + tile];
    return stored < 0 ? 0 : stored < fours ? stored : fours;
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
