// Multiplies by stored blocks.
#include "kernels/common/mma.cuh"
#include "kernels/prepared/band.cuh"
#include "kernels/prepared/blocks/view.h"
#include "kernels/prepared/expand.cuh"

namespace spmm::prepared {
namespace {

using tile::kBlock;

// The warps take a strip's blocks in turn; band.cuh has the rest. A lane's eight adjacent weights
// serve two steps along k, as its elements of b do. Bound by latency, and then by device memory.
template <typename T, int kEights, int kResident>
__global__ void __launch_bounds__(kBandThreads, kResident)
    band_kernel(const __grid_constant__ csr::Problem p, const Blocks blocks) {
  extern __shared__ float totals[];
  await_previous_kernel();
  admit_next_kernel();

  float sums[2][kEights][4] = {};
  const BandTeam team;
  const Columns<T, kEights> columns(p);
  const int end = blocks.strips.at(team.band + 1);
#pragma unroll 1
  for (int64_t block = blocks.strips.at(team.band) + team.warp; block < end; block += team.warps) {
    const uint32_t step = blocks.steps[block];
    uint4 rows[4];  // eight apart
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      rows[i] = load_streaming<uint4>(static_cast<const uint4*>(blocks.values) +
                                      (block * 4 + i) * kWarp + lane_index());
    }
#pragma unroll
    for (int eight = 0; eight < kEights; ++eight) {
      const uint4 x = columns.load(eight, step * kBlock);
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        const uint4 upper = rows[2 * half];
        const uint4 lower = rows[2 * half + 1];
        mma<T>(sums[half][eight], {upper.x, lower.x, upper.y, lower.y}, x.x, x.y);
        mma<T>(sums[half][eight], {upper.z, lower.z, upper.w, lower.w}, x.z, x.w);
      }
    }
  }
  store_band<T, kTotalsBytes>(p, sums, totals);
}

}  // namespace

void multiply_blocks(const Product& product, const Blocks& blocks, const Launch& launch) {
  tile::Problem t = transposed(product);
  t.live = blocks.words;
  t.strip_starts = blocks.strips.data;
  t.a = {blocks.values, 0, 1, kBlock};
  t.packed_columns = blocks.strips.end * kBlock;
  launch.run(product.device, t);
}

void run_blocks(const Product& product, const Launch& launch) {
  multiply_blocks(product, Blocks(product), launch);
}

void run_band_of_blocks(const Product& product, const Launch& launch) {
  launch_bands(
      "the band kernel", product, Blocks(product), launch, [](int) { return kTotalsBytes; },
      []<typename T>(Type<T>, auto kind) { return band_kernel<T, kind.kEights, kind.kResident>; });
}

void expand_blocks(const Product& product, const Slab& slab, const Launch& launch) {
  expand_tiles<Blocks>(product, slab, launch);
}

}  // namespace spmm::prepared
