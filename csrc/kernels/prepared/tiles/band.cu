// The tile kernel: compressed weights, expanded on chip for the tensor cores.
//
// A warp scatters a tile's entries into its own zeroed buffer, where they land in the order of MMA
// fragments, and multiplies by b, read straight into fragments. Empty tiles are skipped. band.cuh
// says how work maps to threads.
//
// Bound by shared memory, through which every tile passes whole. Needs sm_80.
#include "kernels/common/mma.cuh"
#include "kernels/prepared/band.cuh"
#include "kernels/prepared/expand.cuh"
#include "kernels/prepared/tiles/view.h"

namespace spmm::prepared {
namespace {

constexpr int kInFlight = 3;  // fours of entries per lane
constexpr int kPlaces = Tiles::kPlaces;
constexpr int kFragments = kPlaces / (16 * 16);  // two halves of the rows, by four steps along k
static_assert(kPlaces * 2 == kTotalsBytes);

// A tile's entries, in fours.
struct Range {
  int begin;
  int end;
};

struct Four {
  uint2 places;
  uint2 values;
};

__device__ void fetch(Four (&fours)[kInFlight], const Tiles& tiles, int first, int end) {
  const int own = first + lane_index();
  const uint2* places = pinned(static_cast<const uint2*>(tiles.places) + own);
  const uint2* values = pinned(static_cast<const uint2*>(tiles.values) + own);
#pragma unroll
  for (int i = 0; i < kInFlight; ++i) {
    if (i * kWarp >= end - own) continue;
    fours[i] = {load_streaming<uint2>(places + i * kWarp),
                load_streaming<uint2>(values + i * kWarp)};
  }
}

__device__ void scatter(const Four (&fours)[kInFlight], int first, int end, uint16_t* buffer) {
  const auto put_two = [&](uint32_t places, uint32_t values) {
    if ((places & 0xffff) < kPlaces) buffer[places & 0xffff] = static_cast<uint16_t>(values);
    if (places < kPlaces << 16) buffer[places >> 16] = static_cast<uint16_t>(values >> 16);
  };
#pragma unroll
  for (int i = 0; i < kInFlight; ++i) {
    if (first + i * kWarp + static_cast<int>(threadIdx.x % kWarp) >= end) break;
    put_two(fours[i].places.x, fours[i].values.x);
    put_two(fours[i].places.y, fours[i].values.y);
  }
}

template <typename T, int kEights, int kResident>
__global__ void __launch_bounds__(kBandThreads, kResident)
    tiles_kernel(const __grid_constant__ csr::Problem p, const Tiles tiles) {
  extern __shared__ __align__(16) uint4 shared[];
  const int lane = lane_index();
  const int warp = threadIdx.x / kWarp;
  uint4* buffer = shared + warp * kFragments * kWarp;
#pragma unroll
  for (int i = 0; i < kFragments; ++i) buffer[i * kWarp + lane] = {};
  const TileRun own(tiles.starts.band_tiles);
  const Columns<T, kEights> columns(p);
  ask_for_bias<T>(p, own);
  await_previous_kernel();
  admit_next_kernel();

  // Each lane holds the start of one of the next tiles.
  const auto starts_from = [&](int tile) {
    return tiles.start(own.band, min(tile + lane, own.end));
  };
  int starts = starts_from(own.first);
  Range run{__shfl_sync(kAllLanes, starts, 0), __shfl_sync(kAllLanes, starts, 1)};
  const int last_four = tiles.start(own.band, own.end);
  Four fours[kInFlight];
  fetch(fours, tiles, run.begin, run.end);
#pragma unroll 1
  for (int at = run.begin + lane * 16; at < last_four; at += kWarp * 16) {
    prefetch(static_cast<const uint2*>(tiles.places) + at);
    prefetch(static_cast<const uint2*>(tiles.values) + at);
  }

  float sums[2][kEights][4] = {};
#pragma unroll 1
  for (int tile = own.first, turn = 2; tile < own.end; ++tile, ++turn) {
    if (turn == kWarp) {
      starts = starts_from(tile + 2);
      turn = 0;
    }
    const Range next{run.end, __shfl_sync(kAllLanes, starts, turn)};
    if (run.begin >= run.end) {
      run = next;
      fetch(fours, tiles, run.begin, run.end);
      continue;
    }
    // A lane's eight adjacent elements serve two steps along k; the places are laid out to match.
    uint4 b[kEights][2];
#pragma unroll
    for (int i = 0; i < 2 * kEights; ++i)
      b[i / 2][i % 2] = columns.load(i / 2, tile * kTileColumns + i % 2 * 32);

    __syncwarp();
    for (int first = run.begin; first < run.end; first += kInFlight * kWarp) {
      if (first > run.begin) fetch(fours, tiles, first, run.end);
      scatter(fours, first, run.end, reinterpret_cast<uint16_t*>(buffer));
    }
    run = next;
    fetch(fours, tiles, run.begin, run.end);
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
  store_band<T, kTotalsBytes>(p, sums, reinterpret_cast<float*>(shared));
}

}  // namespace

void run_tiles(const Product& product, const Launch& launch) {
  launch_bands(
      "the tile kernel", product, Tiles(product), launch, [](int) { return kTotalsBytes; },
      []<typename T>(Type<T>, auto kind) { return tiles_kernel<T, kind.kEights, kind.kResident>; });
}

void expand_entries(const Product& product, const Slab& slab, const Launch& launch) {
  expand_tiles<Tiles>(product, slab, launch);
}

}  // namespace spmm::prepared
