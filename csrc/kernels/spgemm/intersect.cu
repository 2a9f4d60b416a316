// The masked product. A lane takes an entry of the mask; where both vectors are long, its whole
// warp helps, and adds up in a fixed order. Bound by the latency of the searches. Needs valid
// indices, sorted rows, and b transposed.
#include "kernels/common/launch.cuh"
#include "kernels/common/reduction.cuh"
#include "kernels/spgemm/intersect.h"
#include "kernels/spgemm/run.h"

namespace spmm::spgemm {
namespace {

constexpr int kThreads = 128;
constexpr int kLaneLength = 24;  // the longest shorter vector that one lane takes; an estimate

template <typename T>
struct Dot {
  Total<double, 1, Sum> total = Total<double, 1, Sum>::zero();  // a lane's sum may be long
  bool found = false;

  __device__ Dot(const Problem& p, Stretch in_a, Stretch in_b, int first, int step) {
    for_each_meeting(p, in_a, in_b, first, step, [&](int64_t i, int64_t j) {
      total.accumulate(widen(static_cast<const T*>(p.a.values)[i]),
                       {{widen(static_cast<const T*>(p.b.values)[j])}});
      found = true;
    });
  }
};

// A warp takes `per_warp` entries: fewer than it has lanes, if that is needed to give each
// multiprocessor 256 warps (an estimate).
template <typename T>
__global__ __launch_bounds__(kThreads) void intersect_kernel(const __grid_constant__ Problem p,
                                                             int per_warp, T* values, bool* found) {
  await_previous_kernel();
  const int lane = lane_index();
  const int64_t entry = (int64_t{blockIdx.x} * kThreads + threadIdx.x) / kWarp * per_warp + lane;
  const bool exists = lane < per_warp && entry < p.pattern.nnz;
  Stretch in_a{};
  Stretch in_b{};
  if (exists) {
    in_a = row_of(p.a, first_at_least(p.pattern.crow, 0, p.pattern.rows, entry + 1) - 1);
    in_b = row_of(p.b, index_at(p.pattern.col, entry));
  }
  const bool is_long = min(in_a.length(), in_b.length()) > kLaneLength;
  Dot<T> own(p, is_long ? Stretch{} : in_a, in_b, 0, 1);
  for (uint32_t left = __ballot_sync(kAllLanes, is_long); left != 0; left &= left - 1) {
    const int owner = __ffs(left) - 1;
    const auto of_owner = [owner](const Stretch& stretch) {
      return Stretch{__shfl_sync(kAllLanes, stretch.begin, owner),
                     __shfl_sync(kAllLanes, stretch.end, owner)};
    };
    Dot<T> part(p, of_owner(in_a), of_owner(in_b), lane, kWarp);
    part.total.combine_team(1, kWarp);
    part.found = __any_sync(kAllLanes, part.found);
    if (lane == owner) own = part;
  }
  if (!exists) return;
  values[entry] = narrow<T>(static_cast<Accumulator<T>>(own.total.values.at[0]));
  found[entry] = own.found;
}

}  // namespace

void intersect(const Problem& problem, const Gpu& gpu, void* values, bool* found,
               cudaStream_t stream) {
  const int64_t nnz = problem.pattern.nnz;
  const int per_warp = power_of_two_up_to(nnz / (256 * gpu.multiprocessors), kWarp);
  const dim3 grid(static_cast<unsigned>(ceil_div(nnz, per_warp * (kThreads / kWarp))));
  dispatch_dtype(problem.dtype, [&]<typename T>(Type<T>) {
    launch("spgemm's masked product", intersect_kernel<T>, {grid, kThreads}, stream, problem,
           per_warp, static_cast<T*>(values), found);
  });
}

}  // namespace spmm::spgemm
