// The 2:4 layout times a few rows of x; band.cuh says how work maps to threads. The main pairs go
// from global memory straight to the sparse tensor cores. The remainder passes through shared
// memory into a second product, and so does b.
//
// Bound by device memory up to about 16 columns of b, and then by reading b from L2. Needs sm_80.
#include "kernels/common/mma.cuh"
#include "kernels/prepared/band.cuh"
#include "kernels/prepared/two_of_four/fragments.cuh"

namespace spmm::prepared {
namespace {

constexpr int kLineBytes = 2 * kTileColumns;  // of a column of b, for one tile

SPMM_HOST_DEVICE constexpr int warp_bytes(int eights) {
  return kMainBytes + eights * 8 * kLineBytes;
}

// Where a vector of a column lies among the warp's lines. Turning them avoids bank conflicts.
__device__ int place_of(int column, int vector) {
  return column * kLineBytes + (vector ^ column % 8) * kVectorBytes;
}

// The kernel before may still write the matrix, so until it has ended a warp only warms L2. Asking
// for a second tile, here or in the loop, made a Llama block 3% slower.
__device__ void ask_for(const TwoOfFour& layout, int64_t tile) {
  const int lane = lane_index();  // each takes 64 bytes
  prefetch(layout.main_of(tile) + 32 * lane);
  if (16 * lane < layout.tile_words()) prefetch(layout.picks_of(tile) + 16 * lane);
  if (!layout.has_remainder()) return;
  const int eight = layout.starts.hint(tile) + 4 * lane;
  if (eight < layout.starts.hint(tile + 1)) prefetch(layout.remainder_at(eight));
}

template <typename T, int kEights, int kResident>
__global__ void __launch_bounds__(kBandThreads, kResident)
    two_of_four_kernel(const __grid_constant__ csr::Problem p, const TwoOfFour layout) {
  extern __shared__ __align__(128) char shared[];
  constexpr int kWarpBytes = warp_bytes(kEights);
  constexpr int kTileVectors = kMainBytes / kVectorBytes;
  const int lane = lane_index();
  const TileRun run(layout.starts.band_tiles);
  const int64_t first = layout.starts.number(run.band, run.first);
  const int count = run.end - run.first;
  const uint4* values = reinterpret_cast<const uint4*>(layout.main_of(first)) + lane;
  const uint32_t* words = layout.picks_of(first) + lane;
  ask_for_bias<T>(p, run);
  if (count > 0) ask_for(layout, first);

  const uint32_t remainder = shared_address(shared) + threadIdx.x / kWarp * kWarpBytes;
  const uint32_t lines = remainder + kMainBytes;
  const int first_column = blockIdx.y * kEights * 8;
  const int columns = static_cast<int>(p.width) - first_column;
  // A lane copies one vector of every fourth column, and points at one line of every eight.
  int k = run.first * kTileColumns + lane % 8 * 8;
  const T* b = static_cast<const T*>(p.b.data) + (first_column + lane / 8) * p.b.col_stride + k;
  const uint32_t target = pinned(static_cast<int>(lines + place_of(lane / 8, lane % 8)));
  const uint32_t source = pinned(static_cast<int>(lines + place_of(lane % 8, lane / 8)));
  const int own_columns = pinned(columns - lane / 8);
  await_previous_kernel();
  admit_next_kernel();

  float sums[2][kEights][4] = {};
  int start = 0;
#pragma unroll 1
  for (int tile = 0; tile < count; ++tile) {
    const Fragments a(values, words, layout.has_remainder());
    values += kTileVectors;
    words += layout.tile_words();
    if (tile % 16 == 0 && layout.has_remainder()) {
      start = layout.starts.at(first + min(tile + lane, count));
    }
    const bool is_inside = k < static_cast<int>(p.inner);
#pragma unroll
    for (int i = 0; i < 8 * kEights; i += 4) {
      if (i >= own_columns) continue;
      copy_vector_async((target ^ i % 8 * kVectorBytes) + i * kLineBytes, b + i * p.b.col_stride,
                        is_inside);
    }
    k += kTileColumns;
    b += kTileColumns;
    const Eights eights(__shfl_sync(kAllLanes, start, tile % 16),
                        __shfl_sync(kAllLanes, start, tile % 16 + 1));
    copy_remainder(layout, eights, remainder);
    await_copies();
    __syncwarp();

    // The lines past the last column hold anything, and their sums are dropped.
    uint4 x[kEights][2];
#pragma unroll
    for (int i = 0; i < 2 * kEights; ++i) {
      x[i / 2][i % 2] =
          load_matrices<false>((source ^ i % 2 * 4 * kVectorBytes) + i / 2 * 8 * kLineBytes);
    }
#pragma unroll
    for (int i = 0; i < 2 * kEights; ++i) {
      sparse_mma<T, 0>(sums[i % 2][i / 2], a.main[i % 2][0], a.picks[i % 2], x[i / 2][0]);
      sparse_mma<T, 1>(sums[i % 2][i / 2], a.main[i % 2][1], a.picks[i % 2], x[i / 2][1]);
    }
    if (eights.count > 0) {
      Remainder rest = a.remainder(remainder);
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        const uint4 pairs = rest.next();
#pragma unroll
        for (int eight = 0; eight < kEights; ++eight) {
          sparse_mma<T, 0>(sums[i / 2][eight], pairs, kLastTwo, x[eight][i % 2]);
        }
      }
    }
    __syncwarp();
  }
  store_band<T, kWarpBytes>(p, sums, reinterpret_cast<float*>(shared));
}

}  // namespace

void run_two_of_four(const Product& product, const Launch& launch) {
  launch_bands(
      "the 2:4 kernel", product, TwoOfFour(product), launch,
      [](int eights) { return warp_bytes(eights); },
      []<typename T>(Type<T>, auto kind) {
        return two_of_four_kernel<T, kind.kEights, kind.kResident>;
      });
}

}  // namespace spmm::prepared
