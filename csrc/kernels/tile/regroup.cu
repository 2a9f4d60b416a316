// Deals the strips out to groups anew, so that those of a group tend to be live at the same steps.
// A group reads a slab of w at each step where any of its strips is live, and those reads bound a
// sparse product. Even among random tiles, some strips have much more in common than others.
//
// A thread block takes a window of groups, and a warp each group. Seven times, the warp claims the
// free strip that overlaps its own most, beyond what chance would give. Bound by latency. Needs at
// most kMaxRegroupedSteps steps.
#include "kernels/common/launch.cuh"
#include "kernels/common/reduction.cuh"
#include "kernels/tile/live.h"
#include "kernels/tile/walk.cuh"

namespace spmm::tile {
namespace {

constexpr int kMaxRuns = kMaxRegroupedSteps / kWarp;  // a run is 32 steps, a bit each

constexpr uint32_t kFree = UINT32_MAX;

// Each lane weighs kPerLane adjacent strips.
template <int kItsGroups>
struct Window {
  static constexpr int kGroups = kItsGroups;
  static constexpr int kSize = kGroups * kStrips;
  static constexpr int kPerLane = kSize / kWarp;
  using Own = Pack<uint32_t, kPerLane>;

  alignas(Own) uint32_t steps[kMaxRuns][kSize];  // a bit for each step at which a strip is live
  alignas(Own) uint32_t sizes[kSize];            // each strip's number of live steps
  alignas(Own) uint32_t owners[kSize];
  uint32_t words[kGroups][kMaxRegroupedSteps];
  int saved[kGroups];  // slabs that each group no longer reads

  __device__ static Own own(const uint32_t* of_strips) {
    return reinterpret_cast<const Own*>(of_strips)[lane_index()];
  }
};

// Reads a group's words into the window, and gives the number of steps at which the group is live.
template <typename Window>
__device__ int read_group(const Problem& p, int group, int own, Window& window) {
#pragma unroll 8
  for (int first = 0; first < p.steps(); first += kWarp) {
    window.words[own][first + lane_index()] = live_word(p, group, first + lane_index());
  }
  int slabs = 0;
  int size = 0;
#pragma unroll 1
  for (int run = 0; run * kWarp < p.steps(); ++run) {
    const uint32_t word = window.words[own][run * kWarp + lane_index()];
    slabs += __popc(__ballot_sync(kAllLanes, word != 0));
    uint32_t steps = 0;
#pragma unroll
    for (int strip = 0; strip < kStrips; ++strip) {
      const uint32_t live = __ballot_sync(kAllLanes, word & strip_bits(strip));
      if (lane_index() == strip) steps = live;
    }
    size += __popc(steps);
    if (lane_index() < kStrips) window.steps[run][own * kStrips + lane_index()] = steps;
  }
  if (lane_index() < kStrips) window.sizes[own * kStrips + lane_index()] = size;
  return slabs;
}

// With under 3% of the blocks live, or over a quarter, there is too little to gain (both limits are
// estimates). And where the two strips of a team are often live together, as with tiles of 64,
// parting them adds products: on an H100, TF32 with such tiles ran at 2.62x dense without this
// test, and runs at 3.02x with it.
template <typename Window>
__device__ bool is_promising(int steps, int groups, const Window& window) {
  uint32_t blocks = 0;
  uint32_t twins = 0;
  for (const uint32_t size : Window::own(window.sizes).at) blocks += size;
#pragma unroll 4
  for (int run = 0; run * kWarp < steps; ++run) {
    const auto live = Window::own(window.steps[run]);
#pragma unroll
    for (int i = 0; i < Window::kPerLane; i += 2) twins += __popc(live.at[i] & live.at[i + 1]);
  }
  const int all = groups * kStrips * steps;
  blocks = warp_sum(blocks);
  return 32 * blocks >= all && 4 * blocks < all && 4 * warp_sum(twins) < blocks;
}

// Claims the free strip with the highest key. `keys` rank this lane's strips, and their low bits
// are the strips' numbers. All warps call together. Of those that want one strip the first gets it,
// so the groups are the same on every run: they decide which zeros meet an infinite weight.
template <typename Window>
__device__ int claim(const int (&keys)[Window::kPerLane], int own, bool wants, Window& window) {
  int strip = 0;
  do {
    const auto owners = Window::own(window.owners);
    int best = 0;
#pragma unroll
    for (int i = 0; i < Window::kPerLane; ++i)
      best = max(best, owners.at[i] == kFree ? keys[i] : 0);
    best = warp_max(best);
    if (wants) strip = best & (Window::kSize - 1);
    __syncthreads();
    if (wants && lane_index() == 0) atomicMin(&window.owners[strip], own);
    __syncthreads();
    wants = wants && window.owners[strip] != own;
  } while (__syncthreads_or(wants));
  return strip;
}

// Leaves the group's ith strip in lane i, and gives the number of steps at which it is live.
template <typename Window>
__device__ int gather_group(int steps, int own, bool exists, Window& window, int& member) {
  const int runs = (steps + kWarp - 1) / kWarp;
  const int first = lane_index() * Window::kPerLane;
  const auto sizes = Window::own(window.sizes);
  // Keys are positive. Among strips that overlap equally, the group prefers those that it had.
  const int base = (2 * steps * steps + 1 + (first / kStrips == own)) * Window::kSize + first;
  uint32_t live = 0;  // lane i has run i
#pragma unroll 1
  for (int strip = own * kStrips, place = 0;; ++place) {
    if (lane_index() == place) member = strip;
    if (lane_index() < runs) live |= window.steps[lane_index()][strip];
    const int slabs = static_cast<int>(warp_sum(__popc(live)));
    if (place == kStrips - 1) return slabs;

    int keys[Window::kPerLane] = {};
#pragma unroll 4
    for (int run = 0; run < runs; ++run) {
      const uint32_t bits = __shfl_sync(kAllLanes, live, run);
      const auto theirs = Window::own(window.steps[run]);
#pragma unroll
      for (int i = 0; i < Window::kPerLane; ++i) keys[i] += __popc(theirs.at[i] & bits);
    }
#pragma unroll
    for (int i = 0; i < Window::kPerLane; ++i) {
      const int beyond_chance = keys[i] * steps - static_cast<int>(sizes.at[i]) * slabs;
      keys[i] = 2 * Window::kSize * beyond_chance + base + i;
    }
    strip = claim(keys, own, exists, window);
  }
}

template <typename Window>
__global__ void __launch_bounds__(Window::kGroups* kWarp)
    regroup_kernel(const __grid_constant__ Problem p, uint32_t* live, int32_t* order) {
  __shared__ Window window;
  const int own = threadIdx.x / kWarp;
  const int first = blockIdx.x * Window::kGroups;
  const int groups = min(p.groups() - first, Window::kGroups);
  // Each group starts from its first strip, and those past the last group are not to be had.
  if (threadIdx.x < Window::kSize) {
    const bool is_free = threadIdx.x % kStrips != 0 && threadIdx.x < groups * kStrips;
    window.owners[threadIdx.x] = is_free ? kFree : 0;
  }
  await_previous_kernel();
  admit_next_kernel();
  const int before = read_group(p, first + own, own, window);
  __syncthreads();

  int member = 0;
  const bool tries = is_promising(p.steps(), groups, window);
  const int after = tries ? gather_group(p.steps(), own, own < groups, window, member) : before;
  if (lane_index() == 0) window.saved[own] = before - after;
  __syncthreads();
  if (own >= groups) return;

  const int saved = lane_index() < groups ? window.saved[lane_index()] : 0;
  const bool pays = static_cast<int>(warp_sum(saved)) > 0;
  if (!pays) member = own * kStrips + lane_index();
  if (lane_index() < kStrips)
    order[(first + own) * kStrips + lane_index()] = first * kStrips + member;
  if (!pays) return;
  uint32_t members[kStrips];
#pragma unroll
  for (int i = 0; i < kStrips; ++i) members[i] = __shfl_sync(kAllLanes, member, i);
#pragma unroll 2
  for (int step = lane_index(); step < p.steps(); step += kWarp) {
    uint32_t word = 0;
#pragma unroll
    for (int i = 0; i < kStrips; ++i) {
      word |= (window.words[members[i] / kStrips][step] >> members[i] % kStrips * 4 & 15) << 4 * i;
    }
    live[int64_t{first + own} * p.steps() + step] = word;
  }
}

}  // namespace

void regroup(const Problem& p, int window, uint32_t* live, int32_t* order, cudaStream_t stream) {
  Problem reading = p;
  reading.live = live;
  launch("regrouping the strips",
         window == kSmallWindow ? regroup_kernel<Window<kSmallWindow>>
                                : regroup_kernel<Window<kLargeWindow>>,
         {dim3(ceil_div(p.groups(), window)), window * kWarp}, stream, reading, live, order);
}

}  // namespace spmm::tile
