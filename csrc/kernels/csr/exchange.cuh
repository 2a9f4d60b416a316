// A warp's scan of products, in segments that end with the rows. It takes a stretch of 256 entries,
// eight adjacent ones to a lane.
#pragma once

#include "kernels/common/reduction.cuh"
#include "kernels/csr/choice.h"

namespace spmm::csr {

constexpr int kStretch = kWarp * kPerLane;

// A range of entries, counted from the start of the first stretch.
struct Local {
  int begin;
  int end;
};

// A warp's shared memory, in which the lanes that hold entries hand totals to those that hold rows.
template <typename Sums>
struct Exchange {
  Pack<Sums, 4> running[2][kWarp];  // each lane's totals since the last row end in that lane
  Sums carried[kWarp];              // what came before each lane, since the last row end
  uint2 ends[kWarp];                // a byte for each entry: 1 where it ends its row

  __device__ void mark_end(Local span, int stretch) {
    const unsigned last = span.end - 1u - stretch;
    if (last < kStretch && span.begin != span.end) reinterpret_cast<uint8_t*>(ends)[last] = 1;
  }

  // Scans a stretch's products. Takes the total of the row that is open at its start, and returns
  // that of the row that is open at its end.
  __device__ Sums scan(Pack<Sums, kPerLane>& products, Sums before) {
    const int lane = lane_index();
    const uint2 own = ends[lane];
    ends[lane] = {};
    const auto ends_row = [&](int i) { return ((i < 4 ? own.x : own.y) & 1u << i % 4 * 8) != 0; };
#pragma unroll
    for (int i = 1; i < kPerLane; ++i) {
      if (!ends_row(i - 1)) products.at[i].combine(products.at[i - 1]);
    }
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const Sums* four = products.at + 4 * half;
      if ((half ? own.y : own.x) != 0) running[half][lane] = {{four[0], four[1], four[2], four[3]}};
    }

    const bool any_end = (own.x | own.y) != 0;
    Sums open = ends_row(kPerLane - 1) ? Sums::identity() : products.at[kPerLane - 1];
    if (lane == 0 && !any_end) open.combine(before);
    const unsigned enders = __ballot_sync(kAllLanes, any_end) | 1;
    const int reach = __clz(enders << (kWarp - 1 - lane));  // lanes back to the last row end
#pragma unroll
    for (int step = 1; step < kWarp; step *= 2) {
      const Sums earlier = open.from_below(step);
      if (step <= reach) open.combine(earlier);
    }
    const Sums previous = open.from_below(1);
    carried[lane] = lane == 0 ? before : previous;
    return open.from_lane(kWarp - 1);
  }

  // The total of a row that has entries in this stretch, and ends in it.
  __device__ Sums total_of(Local span, int stretch) const {
    const unsigned last = (span.end - 1u - stretch) % kStretch;
    Sums sums = running[last / 4 % 2][last / kPerLane].at[last % 4];
    if (span.begin < stretch + static_cast<int>(last / kPerLane * kPerLane)) {
      sums.combine(carried[last / kPerLane]);
    }
    return sums;
  }
};

}  // namespace spmm::csr
