// The dot product of each entry's two rows.
//
// Blocks take equal shares of the work, and their teams take neighbouring entries, so
// that the rows of the query come from L1. Bound by the gather of the keys from L2.
#include "kernels/attention/run.h"
#include "kernels/attention/scores.cuh"
#include "kernels/common/launch.cuh"

namespace spmm::attention {
namespace {

constexpr int kInFlight = kScoresAlone.in_flight;
constexpr int kBlocks = kScoresAlone.blocks;

template <typename T, bool kByElements>
__global__ void __launch_bounds__(kThreads, kBlocks)
    sddmm_kernel(const __grid_constant__ Problem p, const __grid_constant__ Shape shape) {
  __shared__ Entry staged[kStageEntries];
  __shared__ Boundary bounds[2];
  Entry* const entries = staged + 1;
  await_previous_kernel();
  admit_next_kernel();
  const Place place(p, shape);
  Share<T> share(p, shape, place.share, bounds);
  const Scorer<T, Score::kDot, kInFlight, kByElements> scorer(p, shape, place);

  for (int64_t first = share.begin(); first < share.end();) {
    const int count = share.stage_length(first);
    share.stage(entries, first, count);
    __syncthreads();
    T* const out = static_cast<T*>(p.out) + first * p.heads + place.head;
    for (int round = 0; round < count; round += shape.teams * kInFlight) {
      const int own = round + place.team * kInFlight;
      Entry batch[kInFlight];
#pragma unroll
      for (int i = 0; i < kInFlight; ++i) batch[i] = entries[min(own + i, count - 1)];
      Accumulator<T> sums[kInFlight];
      scorer.score(batch, sums);
#pragma unroll
      for (int i = 0; i < kInFlight; ++i) {
        if (place.has_head && place.lane == (i & (shape.lanes - 1)) && own + i < count) {
          out[int64_t{own + i} * p.heads] = narrow<T>(sums[i]);
        }
      }
    }
    __syncthreads();
    first += count;
  }
  if (place.panel == 0) share.check_rows([](int64_t, unsigned) {});
  share.report("spmm::sddmm");
}

template <typename T, bool kByElements>
void launch_sddmm(const Problem& p, const Gpu& gpu, cudaStream_t stream) {
  const Shape shape = choose(p, gpu);
  constexpr auto kKernel = sddmm_kernel<T, kByElements>;
  prefer_l1<kKernel>(kBlocks, sizeof(Entry) * kStageEntries + 2 * sizeof(Boundary), gpu);
  launch("sddmm", kKernel, {dim3(shape.blocks()), kThreads}, stream, p, shape);
}

}  // namespace

void run_sddmm(const Problem& p, const Gpu& gpu, const Context& context) {
  dispatch_dtype(p.pattern.dtype, [&]<typename T>(Type<T>) {
    (p.by_elements ? launch_sddmm<T, true> : launch_sddmm<T, false>)(p, gpu, context.stream);
  });
}

}  // namespace spmm::attention
