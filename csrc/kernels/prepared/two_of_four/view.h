// Half-precision weights of any pattern, for the sparse tensor cores. Of every four adjacent
// columns of a row, two are the main pair, which covers the first two entries. Any others are the
// remainder, and so lie in the last two columns. It multiplies absent entries as zeros.
//
// Tiles of 32 x 64 run along each band of 32 rows, and are laid out as MMA fragments: a lane has
// the 16 fours that `four_of` names.
// - `values` has the 1024 main values of every tile, and then the remainders of all, in eights.
// - `starts` gives the first eight of each tile's remainder, in which the lanes follow each other.
// - `picks` has for each tile 32 words for each half of its rows, which are the columns of the main
//   pairs as the tensor cores read them. If the matrix has any remainder, a third word for each
//   lane has two bits for each of its fours, for the columns that the remainder holds.
#pragma once

#include <bit>

#include "kernels/prepared/slab.h"

namespace spmm::prepared {

struct TwoOfFour {
  static constexpr int kMainValues = kTileRows * kTileColumns / 2;
  static constexpr int kLanes = 32;

  TileStarts starts;
  const uint32_t* picks;
  const void* values;
  int64_t tiles;

  explicit TwoOfFour(const Product& product)
      : starts(product),
        picks(static_cast<const uint32_t*>(product.packed.parts[1])),
        values(product.packed.parts[2]),
        tiles(tile_count(product.problem)) {}

  SPMM_HOST_DEVICE bool has_remainder() const { return starts.end > 0; }
  SPMM_HOST_DEVICE int tile_words() const { return (has_remainder() ? 3 : 2) * kLanes; }
  SPMM_HOST_DEVICE const uint32_t* picks_of(int64_t tile) const {
    return picks + tile * tile_words();
  }

  template <typename Bits = uint16_t>
  SPMM_HOST_DEVICE const Bits* main_of(int64_t tile) const {
    return static_cast<const Bits*>(values) + tile * kMainValues;
  }

  template <typename Bits = uint16_t>
  SPMM_HOST_DEVICE const Bits* remainder_at(int64_t eight) const {
    return main_of<Bits>(tiles) + 8 * eight;
  }

  struct Four {
    int row;
    int column;
    int word;   // among the tile's picks
    int shift;  // of its four bits there
  };

  // From the high bit down, `index` has the half of the rows, the 16 columns, and the eight rows.
  SPMM_HOST_DEVICE static Four four_of(int lane, int index) {
    const int half = index >> 3;
    const int sixteen = index >> 1 & 3;
    const int eight = index & 1;
    return {half * 16 + eight * 8 + lane / 4, sixteen * 16 + lane % 4 * 4,
            half * kLanes + lane / 4 * 4 + sixteen, eight * 16 + lane % 4 * 4};
  }

  template <typename Bits, typename Put>
  SPMM_HOST_DEVICE void visit(int64_t band, int tile, int lane, int lanes, const Put& put) const {
    const int64_t number = starts.number(band, tile);
    const uint32_t* words = picks_of(number);
    const Bits* rest = remainder_at<Bits>(starts.at(number));
    const Bits* end = remainder_at<Bits>(starts.at(number + 1));
    for (int other = 0; other < kLanes; ++other) {
      const uint32_t mask = has_remainder() ? words[2 * kLanes + other] : 0;
      if (other % lanes != lane) {
        rest += count_bits(mask);
        continue;
      }
      for (int index = 0; index < 16; ++index) {
        const Four four = four_of(other, index);
        const Bits* pair = main_of<Bits>(number) + (index / 4 * kLanes + other) * 8 + index % 4 * 2;
        for (int i = 0; i < 2; ++i) {
          put(four.row, four.column + (words[four.word] >> (four.shift + 2 * i) & 3), pair[i]);
        }
        for (int i = 0; i < 2; ++i) {
          if (mask >> (2 * index + i) & 1 && rest < end)
            put(four.row, four.column + 2 + i, *rest++);
        }
      }
    }
  }

 private:
  SPMM_HOST_DEVICE static int count_bits(uint32_t bits) {
#ifdef __CUDA_ARCH__
    return __popc(bits);
#else
    return std::popcount(bits);
#endif
  }
};

}  // namespace spmm::prepared
