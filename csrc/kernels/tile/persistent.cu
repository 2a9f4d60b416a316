// The pipelined kernel of sm_90a, with the copy engine and wgmma.
//
// Persistent thread blocks take regions of the result, 32 to 128 rows by one group. Four warps copy
// the live blocks, with the slabs of w that they need, through a ring. Each of four teams takes two
// strips, and never looks at the steps where both are dead. No team waits for another, so the
// copies for the next region run behind this one's stores. In a large product two thread blocks
// with the same group fetch each live block for both.
//
// On sparse input, bound by reading w from L2; on dense input, by the tensor cores. (On an H100 in
// bfloat16 with a tenth live, L2 is 77% busy at 4096 and 87% at 8192.) Needs operands that suit a
// tensor map, unless they are converted.
#include <algorithm>

#include "kernels/common/launch.cuh"
#include "kernels/tile/dispatch.cuh"
#include "kernels/tile/persistent_ring.cuh"
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
#include "kernels/tile/persistent_copy.cuh"
#include "kernels/tile/persistent_store.cuh"
#include "kernels/tile/subtotals.cuh"
#endif

namespace spmm::tile {
namespace {

#ifdef __CUDA_ARCH_FEAT_SM90_ALL

// The steps between two moves of float32 sums into their subtotals. With values of one sign, the
// error is then at most 2.0 times SGEMM's on an H100, at K = 4096.
constexpr int kStepsPerMove = 128;

// All that a warp needs to know of one of its stages, in one word that sorts them. Most fields are
// whole bytes, which come out in one instruction.
struct Key {
  unsigned bits;

  __device__ static unsigned of(const Plan& plan, const StageCounter::Step& step, int warp) {
    const int part = step.is_split && warp / 4 >= kTeams / 2;
    const uint32_t word = step.stage_word(part);
    if ((word & team_bits(warp / 4)) == 0) return kNoKey;
    const unsigned number = step.number + part;
    const unsigned quarters = word >> (warp / 2 * 4 + warp % 2);
    const unsigned stage = number % plan.depth * plan.stage_bytes;
    return number << 24 | stage / 1024 << 16 | block_place(word, warp / 2) << 8 | (quarters & 5);
  }

  __device__ unsigned number() const { return bits >> 24; }
  __device__ uint32_t stage() const { return (bits >> 16 & 255) * 1024; }
  __device__ int place() const { return bits >> 8 & 255; }
  __device__ unsigned quarters() const { return bits & 5; }
};

template <typename F>
__device__ void multiply_strips(const Job& job, const Plan& plan, Buffers buffers, int warp) {
  using T = typename F::T;
  const Problem& p = job.p;
  const int lane = lane_index();
  StageCounter counter;
  unsigned ticket_parities = 0;
#pragma unroll 1
  for (unsigned index = blockIdx.x; index < plan.regions; index += gridDim.x) {
    const int group = plan.region(index).group;
    const uint32_t own = pinned(F::kSlabBytes + side_offset<T>(job.a.along_k, warp % 2));
    TeamSums<F> sums;
    Subtotals<F::kRows / 2> subtotals;
    const auto sum = [&](int i) -> float& { return sums.at[i]; };
    bool is_idle = true;
#pragma unroll 1
    for (int first = 0; first < p.steps(); first += kWarp) {
      if (F::kSplits && first > 0 && first % kStepsPerMove == 0) {
        subtotals.take(first == kStepsPerMove, sum);
      }
      const StageCounter::Step step = counter.count(plan, live_word(p, group, first + lane));
      for_keys(Key::of(plan, step, warp), [&](unsigned bits) {
        const Key key{bits};
        is_idle = false;
        const uint32_t stage = buffers.base + key.stage();
        const unsigned ring_place = key.number() % kBarrierRing;
        buffers.ticket(warp / 4, key.number()).wait(ticket_parities >> ring_place & 1);
        ticket_parities ^= 1u << ring_place;
        buffers.full(key.number()).wait(Buffers::parity(key.number()));
        sums.add({stage + key.place() * kBlockBytes<T> + own, job.a.along_k, key.quarters()},
                 stage);
        __syncwarp();
        if (lane < plan.cluster) buffers.left(key.number()).arrive_in(lane);
      });
    }
    if (F::kSplits && p.steps() > kStepsPerMove) subtotals.give_back(sum);
    store_sums(job, sums, F::kSplits && is_idle, plan.region(pinned(static_cast<int>(index))), warp,
               buffers);
  }
}

#endif

template <typename F>
__global__ void __launch_bounds__(F::kIsLight ? 1024 : kPersistentThreads, 1)
    persistent_kernel(const __grid_constant__ Job job, const __grid_constant__ Plan plan) {
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
  extern __shared__ __align__(1024) char shared[];
  const Buffers buffers{shared_address(shared)};
  const int thread = threadIdx.x;
  if (thread < kBarriers) {
    const int kind = thread / kBarrierRing;
    buffers.barrier(kind, thread)
        .init(kind == 0                   ? 4 * kTeams * plan.cluster
              : kind == 1 && F::kConverts ? 1 + kWarp
                                          : 1);
    publish_barriers();
  }
  if (thread < (F::kConverts ? 1 : 2)) prefetch_tensor_map(thread == 0 ? plan.a : plan.w);
  if (F::kIsLight && thread < kWarp && job.p.scans) warm_w<F>(job.p, plan);
  plan.cluster == 1 ? __syncthreads() : sync_cluster();
  await_previous_kernel();
  admit_next_kernel();

  const int warp = __shfl_sync(kAllLanes, thread / kWarp, 0);
  if (warp >= kCopiers) {
    if constexpr (!F::kIsLight)
      asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(F::kTeamRegisters));
    multiply_strips<F>(job, plan, buffers, warp - kCopiers);
  } else {
    if constexpr (!F::kIsLight)
      asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(F::kCopierRegisters));
    copy_stages<F>(job, plan, buffers, warp);
  }
  if (plan.cluster > 1) sync_cluster();  // the other block still arrives at this one's barriers
#else
  __trap();  // never reached: the host checks loaded_code() first
#endif
}

template <typename F>
void start(const Job& job, const Choice& choice, const Gpu& gpu, cudaStream_t stream) {
  const Problem& p = job.p;
  const bool rounds = sizeof(typename F::T) == 4 && !F::kSplits;
  Plan plan{};
  if (!F::kConverts) {
    plan.w =
        make_tensor_map(job.w.lines, {kBlock, F::kSlabAlongK ? F::kRows : kBlock, true, rounds});
  }
  plan.a = make_tensor_map(job.a.lines, {kBlock, kBlock, true, rounds});
  plan.room = choice.expects_dense ? kStrips : kStrips / 2;
  plan.stage_bytes = F::kSlabBytes + plan.room * kBlockBytes<typename F::T>;
  plan.depth = *std::find_if(std::begin(kDepths), std::end(kDepths),
                             [&](int depth) { return depth * plan.stage_bytes <= kRingBytes; });
  plan.groups = p.groups();
  plan.cluster = choice.pairs ? 2 : 1;
  const int64_t row_blocks = round_up(ceil_div(p.rows, F::kRows), plan.cluster);
  plan.regions = p.groups() * row_blocks;

  const dim3 grid(std::min<int64_t>(plan.regions, gpu.multiprocessors & -plan.cluster));
  reserve_shared(persistent_kernel<F>, kPersistentBytes);
  launch("the persistent kernel", persistent_kernel<F>,
         {grid, kPersistentThreads, kPersistentBytes, plan.cluster}, stream, job, plan);
}

}  // namespace

void launch_persistent(const Job& job, const Choice& choice, const Gpu& gpu, cudaStream_t stream) {
  dispatch_multiplier(
      job.p.dtype, choice.math, job.w.along_k, [&]<typename T>(Type<T>, auto math, auto along_k) {
        if constexpr (math.value != Math::kFma) {
          constexpr bool kAlongK = along_k.value || math.value == Math::kSplit;
          constexpr int kRows =
              most_persistent_rows(converts_slabs(sizeof(T), math.value, kAlongK));
          (choice.rows == kBlock
               ? start<Form<T, math.value, kBlock, kAlongK>>
               : start<Form<T, math.value, kRows, kAlongK>>)(job, choice, gpu, stream);
        }
      });
}

}  // namespace spmm::tile
