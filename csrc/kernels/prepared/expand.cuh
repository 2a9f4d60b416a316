// Writes a layout of tiles into a slab. A warp gathers a tile in shared memory, and stores it in
// whole lines. Bound by device memory. slab.h says what a view is.
#pragma once

#include "kernels/common/launch.cuh"
#include "kernels/common/numeric.cuh"
#include "kernels/prepared/launch.h"
#include "kernels/prepared/slab.h"

namespace spmm::prepared {

template <typename Bits>
constexpr int kExpandingWarps = 8 / sizeof(Bits);

// A view may have a faster way for halves: `fill(band, tile, lines, line_bytes)`, by which a warp
// writes every element of the tile.
template <typename Bits, typename View>
constexpr bool kFills = sizeof(Bits) == 2 && requires {
  &View::fill;
};

template <typename Bits, typename View>
__global__ void __launch_bounds__(kExpandingWarps<Bits>* kWarp)
    expand_tiles_kernel(const View view, const Slab slab, int64_t inner, bool has_vectors) {
  constexpr int kAcross = kTileColumns / kVector<Bits>;
  // Longer lines spread a column over the banks.
  constexpr int kPitch = kAcross + (kFills<Bits, View> ? 2 : 1);
  __shared__ uint4 shared[kExpandingWarps<Bits>][kTileRows][kPitch];
  const int lane = lane_index();
  auto& lines = shared[threadIdx.x / kWarp];
  if constexpr (!kFills<Bits, View>) {
#pragma unroll
    for (int i = lane; i < kTileRows * kAcross; i += kWarp) lines[i / kAcross][i % kAcross] = {};
  }
  await_previous_kernel();
  admit_next_kernel();

  const unsigned number = blockIdx.x * kExpandingWarps<Bits> + threadIdx.x / kWarp;
  const auto band_tiles = static_cast<unsigned>(ceil_div(inner, kTileColumns));
  const auto tile = static_cast<int>(number % band_tiles);
  const int64_t top = int64_t{number / band_tiles} * kTileRows;
  const int64_t left = int64_t{tile} * kTileColumns;
  if (top >= slab.rows) return;
  const auto at = [&](int row, int column) -> Bits& {
    return reinterpret_cast<Bits*>(lines[row])[column];
  };
  const int64_t band = (slab.first_row + top) / kTileRows;
  __syncwarp();
  if constexpr (kFills<Bits, View>) {
    view.fill(band, tile, shared_address(lines), kPitch * kVectorBytes);
  } else {
    view.template visit<Bits>(band, tile, lane, kWarp,
                              [&](int row, int column, Bits bits) { at(row, column) = bits; });
  }
  __syncwarp();

  Bits* corner = static_cast<Bits*>(slab.data) + top * inner + left;
  const auto is_inside = [&](int row, int column) {
    return top + row < slab.rows && left + column < inner;
  };
  if (has_vectors) {
#pragma unroll
    for (int i = lane; i < kTileRows * kAcross; i += kWarp) {
      const int row = i / kAcross;
      const int column = i % kAcross * kVector<Bits>;
      if (!is_inside(row, column)) continue;
      *reinterpret_cast<uint4*>(corner + row * inner + column) = lines[row][i % kAcross];
    }
    return;
  }
  // The lanes go over no more of a narrow tile than the next power of two.
  const int shift = 32 - __clz(static_cast<int>(min(inner - left, int64_t{kTileColumns})) - 1);
#pragma unroll 8
  for (int i = lane; i < kTileRows << shift; i += kWarp) {
    const int row = i >> shift;
    const int column = i - (row << shift);
    if (is_inside(row, column)) corner[row * inner + column] = at(row, column);
  }
}

template <typename View>
void expand_tiles(const Product& product, const Slab& slab, const Launch& on) {
  const csr::Problem& p = product.problem;
  dispatch_bits(p.dtype, [&]<typename Bits>(Bits) {
    const int64_t tiles = ceil_div(slab.rows, kTileRows) * ceil_div(p.inner, kTileColumns);
    const dim3 grid(ceil_div(tiles, kExpandingWarps<Bits>));
    launch("expanding the matrix", expand_tiles_kernel<Bits, View>,
           {grid, kExpandingWarps<Bits> * kWarp}, on.stream, View(product), slab, p.inner,
           p.inner % kVector<Bits> == 0);
  });
}

}  // namespace spmm::prepared
