// The tile kernel: compressed weights, expanded on chip for the tensor cores.
//
// A warp scatters a tile's entries into its own zeroed buffer, where they land in the order of MMA
// fragments, and multiplies by b, read straight into fragments. Empty tiles are skipped. band.cuh
// says how work maps to threads.
//
// A multiprocessor takes about 110 clocks a tile, 3 more for each column, and 0.3 for each entry.
// Needs sm_80, and a column-major b whose columns are aligned, whole vectors.
#include "kernels/common/mma.cuh"
#include "kernels/prepared/band.cuh"

namespace spmm::prepared {
namespace {

constexpr int kInFlight = 3;  // fours of entries per lane
constexpr int kPlaces = kTileRows * kTileColumns;
constexpr int kFragments = kPlaces / (16 * 16);  // two halves of the rows, by four steps along k
static_assert(kPlaces * 2 == kWarpBytes);

// The parts that layout.cpp describes.
struct Tiles {
  const int32_t* starts;    // [tiles + 1]
  const uint32_t* entries;  // [4 * fours]
  int64_t fours;
};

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
  const int lane = lane_index();
  const int warp = threadIdx.x / kWarp;
  uint4* buffer = shared + warp * kFragments * kWarp;
#pragma unroll
  for (int i = 0; i < kFragments; ++i) buffer[i * kWarp + lane] = {};
  await_previous_kernel();
  admit_next_kernel();

  const auto [band_tiles, first_tile, end_tile] = TileRun(p);
  const int32_t* starts = tiles.starts + int64_t{blockIdx.x} * band_tiles;
  const auto start_of = [&, end_tile = end_tile](int tile) {
    return max(min(starts[min(tile, end_tile)], static_cast<int>(tiles.fours)), 0);
  };
  Run run{start_of(first_tile), start_of(first_tile + 1)};
  const int last_four = start_of(end_tile);
  uint4 fours[kInFlight];
  fetch(fours, tiles, run.begin, run.end);
  for (int at = run.begin + lane * 8; at < last_four; at += kWarp * 8) {
    prefetch(tiles.entries + 4 * int64_t{at});
  }

  float sums[2][kEights][4] = {};
#pragma unroll 1
  for (int tile = first_tile; tile < end_tile; ++tile) {
    const Run next{run.end, start_of(tile + 2)};
    const bool empty = run.begin >= run.end;
    // A lane's eight adjacent elements serve two steps along k; the places are laid out to match.
    uint4 b[kEights][2] = {};
    load_columns<T>(p, tile, !empty, b);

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
  store_band<T>(p, sums, reinterpret_cast<float*>(shared));
}

}  // namespace

void run_tiles(const Product& product, const Launch& launch) {
  const auto& [parts, numbers] = product.packed;
  const Tiles tiles{static_cast<const int32_t*>(parts[0]), static_cast<const uint32_t*>(parts[1]),
                    numbers[0]};
  launch_bands("the tile kernel", product.problem, tiles, launch.stream,
               []<typename T>(Type<T>, auto eights) { return tiles_kernel<T, eights.value>; });
}

}  // namespace spmm::prepared
