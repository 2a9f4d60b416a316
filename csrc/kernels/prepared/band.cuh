// What the kernels for a few rows of x share. A block takes a band of 32 rows and up to 32 columns
// of b, and each warp an equal run of the band's 32 x 64 tiles. Where bands are few, a cluster of
// blocks shares one. The totals of the warps and of the blocks are added in a fixed order.
#pragma once

#include <cooperative_groups.h>

#include "kernels/common/barrier.cuh"
#include "kernels/csr/epilogue.cuh"
#include "kernels/prepared/columns.cuh"

namespace spmm::prepared {

constexpr int kBandThreads = kMostBandWarps * kWarp;          // at most
constexpr int kTotalsBytes = kTileRows * 32 * sizeof(float);  // of a warp, at the most columns

// The warps that share a band.
struct BandTeam {
  int band = blockIdx.x;
  int warp = threadIdx.x / kWarp;
  int warps = blockDim.x / kWarp;  // a power of two

  __device__ BandTeam() {
#if __CUDA_ARCH__ >= 900
    band = __clusterIdx().x;
    warp += __clusterRelativeBlockRank() * warps;
    warps *= __clusterSizeInBlocks();
#endif
  }
};

// A bias is read last of all, when nothing could hide a wait for device memory.
template <typename T>
__device__ void ask_for_bias(const csr::Problem& p, const BandTeam& team) {
  if (threadIdx.x > 0 || p.input.data == nullptr) return;
  prefetch(static_cast<const T*>(p.input.data) + team.band * (kTileRows * p.input.row_stride));
}

// A warp's tiles.
struct TileRun : BandTeam {
  int first;
  int end;

  __device__ explicit TileRun(int band_tiles) {
    const int per_warp = (band_tiles + warps - 1) >> (31 - __clz(warps));
    first = min(warp * per_warp, band_tiles);
    end = min(first + per_warp, band_tiles);
  }
};

// Reads a block's columns of b straight into MMA fragments.
template <typename T, int kEights>
class Columns {
 public:
  __device__ explicit Columns(const csr::Problem& p) : p_(p) {
    const int column = blockIdx.y * kEights * 8 + lane_index() / 4;
    const int k = lane_index() % 4 * 8;
    first_ = pinned(static_cast<const T*>(p.b.data) + column * p.b.col_stride + k);
    columns_ = pinned(static_cast<int>(p.width) - column);
    inner_ = pinned(max(static_cast<int>(p.inner) - k, 0));
  }

  // A lane's eight adjacent elements among the 32 from `k` on, in one of eight columns; or zeros.
  __device__ uint4 load(int eight, uint32_t k) const {
    if (8 * eight >= columns_ || k >= inner_) return {};
    return load_global<uint4>(first_ + 8 * eight * p_.b.col_stride + k);
  }

 private:
  const csr::Problem& p_;
  const T* first_;
  int columns_;
  uint32_t inner_;
};

// Each warp leaves its totals in its shared memory, by column and then row. Turning the rows of
// every pair of columns by eight more avoids bank conflicts.
template <typename T, int kWarpBytes, int kEights>
__device__ void store_band(const csr::Problem& p, const float (&sums)[2][kEights][4],
                           float* shared) {
  static_assert(kWarpBytes >= kTotalsBytes * kEights / 4);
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
  const BandTeam team;
  const int warps = blockDim.x / kWarp;
  const int64_t row = int64_t{team.band} * kTileRows + lane;
  const int first_column = blockIdx.y * kEights * 8;
  const int columns = min(kEights * 8, static_cast<int>(p.width) - first_column);
  const auto store = [&](int column, float total) {
    if (row >= p.rows) return;
    csr::Epilogue<T, 1>(p, 0, first_column + column).store(row, Total<T, 1, Sum>{{{total}}});
  };
  for (int column = warp; column < columns; column += warps) {
    float total = 0;
#pragma unroll 4
    for (int other = 0; other < warps; ++other) total += slot(other, lane, column);
    team.warps == warps ? store(column, total) : void(slot(0, lane, column) = total);
  }
#if __CUDA_ARCH__ >= 900
  if (team.warps == warps) return;
  const auto cluster = cooperative_groups::this_cluster();
  cluster.sync();
  for (int column = team.warp; column < columns; column += team.warps) {
    float total = 0;
#pragma unroll 4
    for (unsigned block = 0; block < cluster.num_blocks(); ++block) {
      total += *cluster.map_shared_rank(&slot(0, lane, column), block);
    }
    store(column, total);
  }
  leave_cluster();
#endif
}

// A kernel's count of eight columns, and the blocks for which its registers leave room.
template <int kCount, int kBlocks = resident_bands(8 * kCount)>
struct BandKind {
  static constexpr int kEights = kCount;
  static constexpr int kResident = kBlocks;
};

// `pick` gives the kernel for the Type of a half and a BandKind, and `warp_bytes` the shared memory
// of a warp for a count of eight columns.
template <typename Layout, typename Bytes, typename Pick>
void launch_bands(const char* name, const Product& product, const Layout& layout, const Launch& on,
                  Bytes&& warp_bytes, Pick&& pick) {
  const csr::Problem p = with_aligned_columns(product.problem, on);
  const BandShape shape = band_shape(product);
  const auto slices = static_cast<unsigned>(shape.slices);
  const auto start = [&](auto type, auto kind) {
    const auto kernel = pick(type, kind);
    const int bytes = std::max(shape.warps * warp_bytes(kind.kEights), shape.least_bytes);
    reserve_shared(kernel, product.device.gpu->shared_bytes);
    constexpr int64_t kMostColumns = kMaxGridYZ * kind.kEights * 8;
    for (int64_t first = 0; first < p.width; first += kMostColumns) {
      const csr::Problem part = p.slab(0, 1, first, kMostColumns);
      const dim3 grid(ceil_div(p.rows, kTileRows) * slices, ceil_div(part.width, kind.kEights * 8));
      launch(name, kernel, {grid, shape.warps * kWarp, bytes, slices}, on.stream, part, layout);
    }
  };
  dispatch_half(p.dtype, [&](auto type) {
    if (p.width <= 8) return start(type, BandKind<1>{});
    // At 16 columns, a block that is alone gains 8% from having all the registers.
    if (p.width <= 16 && shape.least_bytes > 0) return start(type, BandKind<2, 1>{});
    if (p.width <= 16) return start(type, BandKind<2>{});
    start(type, BandKind<4>{});
  });
}

}  // namespace spmm::prepared
