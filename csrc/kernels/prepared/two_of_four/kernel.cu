// The kernel for weights with at most two entries in every four adjacent columns. They go from
// global memory straight to the sparse tensor cores; band.cuh says how work maps to threads.
//
// Bound by device memory up to about 16 columns of b, and then by reading b. Needs sm_80, and a
// column-major b whose columns are aligned, whole vectors.
#include "kernels/common/mma.cuh"
#include "kernels/prepared/band.cuh"
#include "kernels/prepared/expand.cuh"
#include "kernels/prepared/two_of_four/view.h"

namespace spmm::prepared {
namespace {

// The tensor cores want each four adjacent elements in two neighbouring lanes, two in each.
__device__ uint4 share_fours(uint4 own) {
  const bool is_odd = threadIdx.x % 2 == 1;
  const uint32_t first = __shfl_xor_sync(kAllLanes, is_odd ? own.x : own.y, 1);
  const uint32_t second = __shfl_xor_sync(kAllLanes, is_odd ? own.z : own.w, 1);
  return is_odd ? uint4{first, second, own.y, own.w} : uint4{own.x, own.z, first, second};
}

struct Weights {
  uint4 values[2][2];  // by half of the rows, then of the columns
  uint2 places;
};

__device__ Weights fetch(const TwoOfFour& layout, int64_t tile) {
  const int lane = lane_index();
  Weights weights;
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    weights.values[i / 2][i % 2] = load_streaming<uint4>(static_cast<const uint4*>(layout.values) +
                                                         (tile * 4 + i) * kWarp + lane);
  }
  weights.places = load_streaming<uint2>(layout.pairs + 2 * (tile * kWarp + lane));
  return weights;
}

template <typename T, int kEights>  // of columns of b
__global__ void __launch_bounds__(kWarps* kWarp, 1)
    two_of_four_kernel(const __grid_constant__ csr::Problem p, const TwoOfFour layout) {
  extern __shared__ float totals[];
  await_previous_kernel();
  admit_next_kernel();

  const TileRun run(p);
  const int64_t band = int64_t{blockIdx.x} * run.band_tiles;
  Weights next = fetch(layout, band + min(run.first, run.band_tiles - 1));
  float sums[2][kEights][4] = {};
#pragma unroll 1
  for (int tile = run.first; tile < run.end; ++tile) {
    const Weights weights = next;
    uint4 b[kEights][2] = {};
    load_columns<T>(p, tile, true, b);
    if (tile + 1 < run.end) next = fetch(layout, band + tile + 1);
#pragma unroll
    for (int eight = 0; eight < kEights; ++eight) {
      const uint4 left = share_fours(b[eight][0]);
      const uint4 right = share_fours(b[eight][1]);
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        const uint32_t places = half == 0 ? weights.places.x : weights.places.y;
        sparse_mma<T, 0>(sums[half][eight], weights.values[half][0], places, left);
        sparse_mma<T, 1>(sums[half][eight], weights.values[half][1], places, right);
      }
    }
  }
  store_band<T>(p, sums, totals);
}

}  // namespace

void run_two_of_four(const Product& product, const Launch& launch) {
  launch_bands(
      "the 2:4 kernel", product.problem, TwoOfFour(product), launch.stream,
      []<typename T>(Type<T>, auto eights) { return two_of_four_kernel<T, eights.value>; });
}

void expand_two_of_four(const Product& product, const Slab& slab, const Launch& launch) {
  expand_tiles<TwoOfFour>(product, slab, launch);
}

}  // namespace spmm::prepared
