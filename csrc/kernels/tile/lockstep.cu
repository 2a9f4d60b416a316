// The kernel for any card and any strides: "basic" with one stage, and pipelined with two.
//
// A thread block computes a tall region of the result, a few strips wide, and a warp one block of
// its rows. At each step where any of those strips is live, each warp copies its own block of w,
// all share the copying of the live blocks of `a`, and they meet at a barrier. So every warp works
// at every step. With two stages the copies run a step ahead in the background (cp.async, from
// sm_80).
//
// Bound by the latency of a step's instructions, and then by reading w from L2. It takes any dtype
// but float64.
#include "kernels/common/launch.cuh"
#include "kernels/tile/copier.cuh"
#include "kernels/tile/dispatch.cuh"
#include "kernels/tile/multiply.cuh"
#include "kernels/tile/store.cuh"
#include "kernels/tile/subtotals.cuh"
#include "kernels/tile/walk.cuh"

namespace spmm::tile {
namespace {

constexpr int kThreads = kLockstepWarps * kWarp;
constexpr int kStepBits = 4 * kLockstepStrips;  // the live bits of a region at one step
constexpr uint32_t kStepMask = (1u << kStepBits) - 1;

// Goes through the steps at which any strip of a region is live.
struct RegionWalk {
  int first_strip;
  Walk walk;
  uint32_t own = 0;

  // The live bits of the next such step, or 0 after the last.
  __device__ uint32_t next(const Problem& p) {
    const bool is_there = walk.next(p, [&](int step) {
      own = live_word(p, first_strip / kStrips, step) >> first_strip % kStrips * 4 & kStepMask;
      return own != 0;
    });
    return is_there ? __shfl_sync(kAllLanes, own, walk.lane()) : 0;
  }
};

// Writes a block of sums into `staging`, in the order in which store_block reads it.
template <typename T>
__device__ void stage_block(const Job& job, const BlockSums& sums, bool w_along_k,
                            uint32_t staging) {
  const int lane = fresh_thread_index() % kWarp;
  const auto row = [&](int piece) { return outer_index<T>(lane / 4, piece, w_along_k); };
  const auto column = [&](int e, int piece) {
    return outer_index<T>(lane % 4 * 2 + e, piece, job.a.along_k);
  };
  const auto sum = [&](int i, int e, int piece) { return sums.at[i / 2][piece][i % 2 * 2 + e]; };
  if (job.stores_columns) {
#pragma unroll
    for (int n = 0; n < 8; ++n) {
      const uint32_t line = block_offset<float>(column(n % 2, n / 2), 0);
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        store_shared(staging + (line ^ row(i) * sizeof(float)), sum(i, n % 2, n / 2));
      }
    }
  } else if (sizeof(T) == 4 && !job.a.along_k) {
#pragma unroll
    for (int n = 0; n < 8; ++n) {
      const int i = n / 2, e = n % 2;
      store_shared(staging + block_offset<float>(row(i), column(e, 0)),
                   float4{sum(i, e, 0), sum(i, e, 1), sum(i, e, 2), sum(i, e, 3)});
    }
  } else {
#pragma unroll
    for (int n = 0; n < 16; ++n) {
      const int i = n / 4, piece = n % 4;
      store_shared(staging + block_offset<float>(row(i), lane % 4 * 2 + 8 * piece),
                   float2{sum(i, 0, piece), sum(i, 1, piece)});
    }
  }
}

__device__ bool needs_redo(const Job& job, int row, int strip) {
  strip += threadIdx.x % kLockstepStrips;
  return __syncthreads_or(row < job.p.rows && strip < job.p.strips() && redo_mark(job, row, strip));
}

__host__ __device__ int regions_across(const Problem& p) {
  return (p.strips() + kLockstepStrips - 1) / kLockstepStrips;
}

template <typename T, Math kMath, bool kWAlongK>
__global__ void __launch_bounds__(kThreads, lockstep_blocks(kMath))
    lockstep_kernel(const __grid_constant__ Job job, bool is_pipelined) {
  constexpr int kStageBytes = lockstep_stage_bytes(sizeof(T));
  constexpr int kPerStrip = kThreads / kLockstepStrips;  // threads that copy its blocks
  extern __shared__ __align__(1024) char shared[];
  await_previous_kernel();
  admit_next_kernel();

  const Problem& p = job.p;
  const int warp = threadIdx.x / kWarp;
  const int row = blockIdx.x / regions_across(p) * kLockstepRows + warp * kBlock;
  const int first_strip = blockIdx.x % regions_across(p) * kLockstepStrips;
  if (kMath == Math::kFma && job.is_redo && !needs_redo(job, row, first_strip)) return;

  const uint32_t of_w = shared_address(shared) + warp * kBlockBytes<T>;
  const uint32_t of_a = shared_address(shared) + kLockstepWarps * kBlockBytes<T>;
  const int place = threadIdx.x / kPerStrip,
            strip = first_strip + place;  // that this thread copies
  const bool is_packed = p.strip_starts != nullptr;
  const BlockCopier<T, kWarp> w_copier(job.w, of_w, {0, row}, true);
  const BlockCopier<T, kPerStrip> a_copier(job.a, of_a + place * kBlockBytes<T>,
                                           a_corner(p, strip, 0, 0), !is_packed);
  const int whole_steps = pinned(is_pipelined ? w_copier.whole_blocks() : 0);
  const int whole_of_a = pinned(is_pipelined ? a_copier.whole_blocks() : 0);
  const int shift = pinned(4 * place);
  int ordinal = 0;
  const auto copy = [&](uint32_t stage, int step, uint32_t quarters) {
    if (step < whole_steps) {
      w_copier.copy_whole(stage, step);
    } else if (row < p.rows) {
      w_copier.copy(stage, {step * kBlock, row}, 15, is_pipelined);
    }
    const unsigned own = quarters >> shift & 15;
    const int index = is_packed ? ordinal : step;
    if (own == 15 && index < whole_of_a) {
      a_copier.copy_whole(stage, index);
    } else if (own != 0) {
      a_copier.copy(stage, a_corner(p, strip, step, ordinal), own, is_pipelined);
    }
    ordinal += own != 0;
  };

  Multiplier<T, kMath, kWAlongK> multiplier(of_w, of_a, job.a.along_k);
  constexpr bool kMovesSums = sizeof(T) == 4 && kMath != Math::kTensor;
  // The steps between two moves into subtotals, fewer for FMA, which rounds 16 times as often. The
  // tests hold the error to twice SGEMM's, up to K = 2^20.
  constexpr int kStepsPerMove = kMath == Math::kSplit ? 32 : 8;
  Subtotals<kLockstepStrips * kBlock> subtotals;
  const auto sum = [&](int i) -> float& {
    return multiplier.sums[i / 32].at[i / 16 % 2][i / 4 % 4][i % 4];
  };
  int added = 0;
  RegionWalk copying{first_strip};
  uint32_t coming = 0;  // the live bits of the stage that is being filled in the background
#pragma unroll 1
  for (uint32_t stage = 0;;) {
    const uint32_t newest = copying.next(p);
    await_copies();
    __syncthreads();  // that stage is full, and every warp has left the other
    if ((newest | coming) == 0) break;
    if (newest != 0) copy(stage, copying.walk.step(), newest);
    const uint32_t ready = is_pipelined ? coming : newest;
    if (is_pipelined) {
      coming = newest;
      stage ^= kStageBytes;
    } else {
      __syncthreads();
    }
    if (ready == 0 || row >= p.rows) continue;
    multiplier.add(stage, ready);
    ++added;
    if (kMovesSums && added % kStepsPerMove == 0) subtotals.take(added == kStepsPerMove, sum);
  }
  if (row >= p.rows) return;
  if (kMovesSums && added >= kStepsPerMove) subtotals.give_back(sum);
  const uint32_t staging = shared_address(shared) + warp * kStagingBytes;
  const bool is_inexact = multiplier.inexact();
#pragma unroll 1
  for (int i = 0; i < kLockstepStrips; ++i) {
    store_blocks<T, 1>(job, 1, is_inexact, added == 0, row, first_strip + i, staging, [&](int) {
      __syncwarp();
#pragma unroll
      for (int each = 0; each < kLockstepStrips; ++each) {
        if (each == i) stage_block<T>(job, multiplier.sums[each], kWAlongK, staging);
      }
      __syncwarp();
    });
  }
}

}  // namespace

void launch_lockstep(const Job& job, const Choice& choice, const Gpu& gpu, cudaStream_t stream) {
  const Problem& p = job.p;
  const int bytes = std::max(choice.stages * lockstep_stage_bytes(element_bytes(p.dtype)),
                             kLockstepWarps * kStagingBytes);
  const LaunchShape shape{dim3(ceil_div(p.rows, kLockstepRows) * regions_across(p)), kThreads,
                          bytes};
  dispatch_multiplier(
      p.dtype, choice.math, job.w.along_k, [&]<typename T>(Type<T>, auto math, auto w_along_k) {
        const auto kernel = lockstep_kernel<T, math.value, w_along_k.value>;
        reserve_shared(kernel, gpu.shared_bytes);
        launch("the lockstep kernel", kernel, shape, stream, job, choice.stages > 1);
      });
}

}  // namespace spmm::tile
