// What the kernels for a few rows of x share. A block takes a band of 32 rows and up to 32 columns
// of b, and each warp an equal run of the band's 32 x 64 tiles. The warps' totals are added in a
// fixed order.
#pragma once

#include "kernels/common/launch.cuh"
#include "kernels/csr/epilogue.cuh"
#include "kernels/prepared/costs.h"
#include "kernels/prepared/launch.h"

namespace spmm::prepared {

constexpr int kWarps = 16;
constexpr int kWarpBytes = kTileRows * 32 * sizeof(float);  // of shared memory

struct TileRun {
  int band_tiles;
  int first;
  int end;

  __device__ explicit TileRun(const csr::Problem& p)
      : band_tiles(static_cast<int>(ceil_div(p.inner, kTileColumns))) {
    const int per_warp = (band_tiles + kWarps - 1) / kWarps;
    first = min(static_cast<int>(threadIdx.x / kWarp) * per_warp, band_tiles);
    end = min(first + per_warp, band_tiles);
  }
};

// A lane's eight adjacent elements among 32 along k, of one of eight columns of b; or zeros.
template <typename T>
__device__ uint4 load_eight(const csr::Problem& p, int eight, int64_t first_k) {
  const int column = eight * 8 + lane_index() / 4;
  const int64_t k = first_k + lane_index() % 4 * 8;
  if (column >= p.width || static_cast<uint64_t>(k) >= static_cast<uint64_t>(p.inner)) return {};
  return load_global<uint4>(static_cast<const T*>(p.b.data) + column * p.b.col_stride + k);
}

// Those for each eight columns and each half of a tile.
template <typename T, int kEights>
__device__ void load_columns(const csr::Problem& p, int tile, bool wanted, uint4 (&b)[kEights][2]) {
#pragma unroll
  for (int i = 0; i < 2 * kEights; ++i) {
    if (!wanted) continue;
    b[i / 2][i % 2] =
        load_eight<T>(p, blockIdx.y * kEights + i / 2, tile * kTileColumns + i % 2 * 32);
  }
}

// Each warp leaves its totals in its shared memory, by column and then row. Turning the rows of
// every pair of columns by eight more avoids bank conflicts.
template <typename T, int kEights>
__device__ void store_band(const csr::Problem& p, const float (&sums)[2][kEights][4],
                           float* shared) {
  const int lane = lane_index();
  const int warp = threadIdx.x / kWarp;
  const auto slot = [&](int of_warp, int row, int column) -> float& {
    return shared[of_warp * (kWarpBytes / 4) + column * kTileRows +
                  (row + column / 2 * 8) % kTileRows];
  };
  __syncwarp();
#pragma unroll
  for (int i = 0; i < 2 * kEights * 4; ++i) {
    const int half = i / (4 * kEights);
    const int eight = i / 4 % kEights;
    slot(warp, half * 16 + i % 4 / 2 * 8 + lane / 4, eight * 8 + lane % 4 * 2 + i % 2) =
        sums[half][eight][i % 4];
  }
  __syncthreads();
  const int64_t row = int64_t{blockIdx.x} * kTileRows + lane;
  for (int column = warp; column < kEights * 8 && row < p.rows; column += kWarps) {
    auto total = Total<T, 1, Sum>::zero();
#pragma unroll
    for (int other = 0; other < kWarps; ++other) total.values.at[0] += slot(other, lane, column);
    csr::Epilogue<T, 1>(p, 0, blockIdx.y * kEights * 8 + column).store(row, total);
  }
}

// `pick` gives the kernel for the Type of a half and a constant count of eight columns.
template <typename Layout, typename Pick>
void launch_bands(const char* name, const csr::Problem& p, const Layout& layout,
                  cudaStream_t stream, Pick&& pick) {
  const auto start = [&](auto type, auto eights) {
    const auto kernel = pick(type, eights);
    reserve_shared(kernel, kWarps * kWarpBytes);
    constexpr int64_t kMostColumns = kMaxGridYZ * eights.value * 8;
    for (int64_t first = 0; first < p.width; first += kMostColumns) {
      const csr::Problem part = p.slab(0, 1, first, kMostColumns);
      const dim3 grid(ceil_div(p.rows, kTileRows), ceil_div(part.width, eights.value * 8));
      launch(name, kernel, {grid, kWarps * kWarp, kWarps * kWarpBytes}, stream, part, layout);
    }
  };
  dispatch_dtype(p.dtype, [&]<typename T>(Type<T> type) {
    if constexpr (sizeof(T) == 2) {
      if (p.width <= 8) return start(type, std::integral_constant<int, 1>{});
      if (p.width <= 16) return start(type, std::integral_constant<int, 2>{});
      start(type, std::integral_constant<int, 4>{});
    }
  });
}

}  // namespace spmm::prepared
