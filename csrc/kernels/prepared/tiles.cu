// The tile kernel: compressed weights, expanded on chip for the tensor cores.
//
// A block takes a band of 32 rows, and each warp an equal run of its 32 x 64 tiles. A warp scatters
// a tile's entries into its own zeroed buffer, where they land in the order of MMA fragments, and
// multiplies by up to 32 columns of b, read straight into fragments. Empty tiles are skipped. The
// warps' totals are added in a fixed order.
//
// A multiprocessor takes about 110 clocks a tile, 3 more for each column, and 0.3 for each entry.
#include "kernels/common/launch.cuh"
#include "kernels/csr/epilogue.cuh"
#include "kernels/prepared/choice.h"
#include "kernels/prepared/tiles.h"

namespace spmm::prepared {
namespace {

constexpr int kWarps = 16;
constexpr int kInFlight = 3;  // fours of entries per lane
constexpr int kPlaces = kTileRows * kTileColumns;
constexpr int kFragments = kPlaces / (16 * 16);  // two halves of the rows, by four steps along k
constexpr int kSharedBytes = kWarps * kPlaces * 2;

template <typename T>
__device__ void mma(float (&sums)[4], uint4 a, uint32_t b0, uint32_t b1) {
#if __CUDA_ARCH__ >= 800
#define SPMM_MMA(type)                                                       \
  asm("mma.sync.aligned.m16n8k16.row.col.f32." type "." type                 \
      ".f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};" \
      : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])           \
      : "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "r"(b0), "r"(b1))
  if constexpr (std::is_same_v<T, __half>) {
    SPMM_MMA("f16");
  } else {
    SPMM_MMA("bf16");
  }
#undef SPMM_MMA
#else
  __trap();  // tiles_can_run() is false
#endif
}

// A tile's entries, in fours.
struct Run {
  int begin;
  int end;
};

__device__ void fetch(uint4 (&fours)[kInFlight], const Tiles& tiles, int first, int end) {
#pragma unroll
  for (int i = 0; i < kInFlight; ++i) {
    const int at = first + i * kWarp + threadIdx.x % kWarp;
    if (at < end) fours[i] = load_streaming<uint4>(tiles.entries + 4 * int64_t{at});
  }
}

__device__ void scatter(const uint4 (&fours)[kInFlight], int first, int end, uint16_t* buffer) {
#pragma unroll
  for (int i = 0; i < kInFlight; ++i) {
    if (first + i * kWarp + static_cast<int>(threadIdx.x % kWarp) >= end) break;
    const uint32_t entries[] = {fours[i].x, fours[i].y, fours[i].z, fours[i].w};
#pragma unroll
    for (const uint32_t entry : entries)
      buffer[(entry >> 16) % kPlaces] = static_cast<uint16_t>(entry);
  }
}

template <typename T, int kEights>  // of columns of b
__global__ void __launch_bounds__(kWarps* kWarp, 1)
    tiles_kernel(const __grid_constant__ csr::Problem p, const Tiles tiles) {
  extern __shared__ __align__(16) uint4 shared[];
  const int lane = threadIdx.x % kWarp;
  const int warp = threadIdx.x / kWarp;
  uint4* buffer = shared + warp * kFragments * kWarp;
#pragma unroll
  for (int i = 0; i < kFragments; ++i) buffer[i * kWarp + lane] = {};
  await_previous_kernel();
  admit_next_kernel();

  const int band_tiles = static_cast<int>(ceil_div(p.inner, kTileColumns));
  const int per_warp = (band_tiles + kWarps - 1) / kWarps;
  const int first_tile = min(warp * per_warp, band_tiles);
  const int end_tile = min(first_tile + per_warp, band_tiles);
  const int32_t* starts = tiles.starts + int64_t{blockIdx.x} * band_tiles;
  const auto start_of = [&](int tile) {
    return max(min(starts[min(tile, end_tile)], static_cast<int>(tiles.fours)), 0);
  };
  Run run{start_of(first_tile), start_of(first_tile + 1)};
  const int last_four = start_of(end_tile);
  uint4 fours[kInFlight];
  fetch(fours, tiles, run.begin, run.end);
  for (int at = run.begin + lane * 8; at < last_four; at += kWarp * 8) {
    prefetch(tiles.entries + 4 * int64_t{at});
  }

  const int first_column = blockIdx.y * kEights * 8;
  float sums[2][kEights][4] = {};
#pragma unroll 1
  for (int tile = first_tile; tile < end_tile; ++tile) {
    const Run next{run.end, start_of(tile + 2)};
    const bool empty = run.begin >= run.end;
    // A lane's eight adjacent elements serve two steps along k; the places are laid out to match.
    uint4 b[kEights][2] = {};
#pragma unroll
    for (int i = 0; i < 2 * kEights; ++i) {
      const int column = first_column + i / 2 * 8 + lane / 4;
      const int k = tile * kTileColumns + i % 2 * 32 + lane % 4 * 8;
      if (empty || column >= p.width || k >= p.inner) continue;
      b[i / 2][i % 2] =
          load_global<uint4>(static_cast<const T*>(p.b.data) + column * p.b.col_stride + k);
    }

    __syncwarp();
    for (int first = run.begin; first < run.end; first += kInFlight * kWarp) {
      if (first > run.begin) fetch(fours, tiles, first, run.end);
      scatter(fours, first, run.end, reinterpret_cast<uint16_t*>(buffer));
    }
    run = next;
    fetch(fours, tiles, run.begin, run.end);
    if (empty) continue;
    __syncwarp();

#pragma unroll
    for (int i = 0; i < kFragments; ++i) {
      const uint4 a = buffer[i * kWarp + lane];
      buffer[i * kWarp + lane] = {};
#pragma unroll
      for (int eight = 0; eight < kEights; ++eight) {
        const uint4 x = b[eight][i % 4 / 2];
        mma<T>(sums[i / 4][eight], a, i % 2 ? x.z : x.x, i % 2 ? x.w : x.y);
      }
    }
  }

  // Each warp leaves its totals in its buffer, by column and then row. Turning the rows of every
  // pair of columns by eight more avoids bank conflicts.
  static_assert(kEights * 8 * kTileRows * sizeof(float) <= kPlaces * 2);
  const auto slot = [](int row, int column) {
    return column * kTileRows + (row + column / 2 * 8) % kTileRows;
  };
  __syncwarp();
#pragma unroll
  for (int i = 0; i < 2 * kEights * 4; ++i) {
    const int half = i / (4 * kEights);
    const int eight = i / 4 % kEights;
    reinterpret_cast<float*>(
        buffer)[slot(half * 16 + i % 4 / 2 * 8 + lane / 4, eight * 8 + lane % 4 * 2 + i % 2)] =
        sums[half][eight][i % 4];
  }
  __syncthreads();
  const int64_t row = int64_t{blockIdx.x} * kTileRows + lane;
  for (int column = warp; column < kEights * 8 && row < p.rows; column += kWarps) {
    auto total = Total<T, 1, Sum>::zero();
#pragma unroll
    for (int other = 0; other < kWarps; ++other) {
      total.values.at[0] +=
          reinterpret_cast<const float*>(shared)[other * kPlaces / 2 + slot(lane, column)];
    }
    csr::Epilogue<T, 1>(p, 0, first_column + column).store(row, total);
  }
}

template <typename T, int kEights>
void start(const csr::Problem& p, const Tiles& tiles, cudaStream_t stream) {
  reserve_shared(tiles_kernel<T, kEights>, kSharedBytes);
  const dim3 grid(ceil_div(p.rows, kTileRows), ceil_div(p.width, kEights * 8));
  launch("the tile kernel", tiles_kernel<T, kEights>, {grid, kWarps * kWarp, kSharedBytes}, stream,
         p, tiles);
}

}  // namespace

bool tiles_can_run() { return loaded_ptx_version() >= 80; }

void run_tiles(const csr::Problem& p, const Tiles& tiles, cudaStream_t stream) {
  dispatch_dtype(p.dtype, [&]<typename T>(Type<T>) {
    if constexpr (sizeof(T) == 2) {
      if (p.width <= 8) return start<T, 1>(p, tiles, stream);
      if (p.width <= 16) return start<T, 2>(p, tiles, stream);
      start<T, 4>(p, tiles, stream);
    }
  });
}

}  // namespace spmm::prepared
