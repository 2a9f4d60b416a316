// The kernel for any card and any strides: "basic" with one stage, and pipelined with more.
//
// A thread block computes a region of the result, 64 rows by one group, and a warp one strip of
// that. At each step where any strip is live, the threads copy a slab of w and each warp its own
// block, and all meet at a barrier. With several stages the copies run ahead in the background
// (cp.async, from sm_80).
//
// Warps whose block is dead idle through the step, so on sparse input latency bounds the kernel. It
// takes any dtype but float64.
#include "kernels/common/async_copy.cuh"
#include "kernels/common/launch.cuh"
#include "kernels/tile/dispatch.cuh"
#include "kernels/tile/multiply.cuh"
#include "kernels/tile/store.cuh"
#include "kernels/tile/subtotals.cuh"
#include "kernels/tile/walk.cuh"

namespace spmm::tile {
namespace {

constexpr int kThreads = kStrips * kWarp;
constexpr int kBlocks = kLockstepRows / kBlock;

// kTeam threads copy a block. What lies outside the operand becomes zeros.
template <typename T, int kTeam>
__device__ void copy_block(char* target, const Operand& from, Corner corner, bool in_background) {
  constexpr int N = kVector<T>;
  constexpr int kAcross = kBlock / N;
  constexpr int kPasses = kBlock * kAcross / kTeam;
  const Lines& lines = from.lines;
  const int thread = fresh_thread_index() % kTeam;
  const int first_line = from.along_k ? corner.outer : corner.k;
  const int first = from.along_k ? corner.k : corner.outer;
  const int element = first + thread % kAcross * N;
  const auto line_of = [&](int pass) { return (pass * kTeam + thread) / kAcross; };
  const auto place = [&](int pass) {
    return reinterpret_cast<Pack<T, N>*>(target + block_offset<T>(line_of(pass), element - first));
  };
  const auto source = [&](int pass) {
    return static_cast<const T*>(lines.data) + (first_line + line_of(pass)) * lines.stride +
           element * from.element_stride;
  };

  const bool is_whole =
      from.has_vectors() && first + kBlock <= lines.length && first_line + kBlock <= lines.count;
  if (is_whole && in_background) {
#pragma unroll
    for (int pass = 0; pass < kPasses; ++pass) copy_vector_async(place(pass), source(pass));
  } else if (is_whole) {
    Pack<T, N> vectors[kPasses];
#pragma unroll
    for (int pass = 0; pass < kPasses; ++pass)
      vectors[pass] = load_global<Pack<T, N>>(source(pass));
#pragma unroll
    for (int pass = 0; pass < kPasses; ++pass) *place(pass) = vectors[pass];
  } else {
#pragma unroll 2
    for (int pass = 0; pass < kPasses; ++pass) {
      Pack<T, N> vector{};
#pragma unroll
      for (int i = 0; i < N; ++i) {
        if (element + i < lines.length && first_line + line_of(pass) < lines.count) {
          vector.at[i] = load_global<T>(source(pass) + i * from.element_stride);
        }
      }
      *place(pass) = vector;
    }
  }
}

// Goes through the steps at which any strip of a group is live.
struct GroupWalk {
  int group;
  Walk walk;
  uint32_t word = 0;

  __device__ bool next(const Problem& p) {
    return walk.next(p, [&](int step) { return (word = live_word(p, group, step)) != 0; });
  }

  __device__ unsigned quarters() const {
    return __shfl_sync(kAllLanes, word, walk.lane()) >> threadIdx.x / kWarp * 4 & 15;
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
  row += threadIdx.x % kBlocks * kBlock;
  return __syncthreads_or(row < job.p.rows && strip < job.p.strips() && redo_mark(job, row, strip));
}

template <typename T, Math kMath, bool kWAlongK>
__global__ void __launch_bounds__(kThreads, kMath == Math::kSplit ? 1 : 2)
    lockstep_kernel(const __grid_constant__ Job job, int stages) {
  constexpr int kStageBytes = lockstep_stage_bytes(sizeof(T));
  extern __shared__ __align__(1024) char shared[];
  await_previous_kernel();
  admit_next_kernel();

  const Problem& p = job.p;
  const int warp = threadIdx.x / kWarp;
  const int group = blockIdx.x % p.groups();
  const int row = blockIdx.x / p.groups() * kLockstepRows;
  const int strip = group * kStrips + warp;
  if (kMath == Math::kFma && job.is_redo && !needs_redo(job, row, strip)) return;

  GroupWalk copying{group};
  int ordinal = 0;
  const auto copy_next = [&](int stage) {
    if (copying.next(p)) {
      char* slab = shared + stage * kStageBytes;
      const int step = copying.walk.step();
      const int part = threadIdx.x / (kThreads / kBlocks);
      copy_block<T, kThreads / kBlocks>(slab + part * kBlockBytes<T>, job.w,
                                        {step * kBlock, row + part * kBlock}, stages > 1);
      if (copying.quarters() != 0) {
        copy_block<T, kWarp>(slab + (kBlocks + warp) * kBlockBytes<T>, job.a,
                             a_corner(p, strip, step, ordinal++), stages > 1);
      }
    }
    commit_copies();
  };

  Multiplier<T, kMath, kBlocks, kWAlongK> multiplier;
  constexpr bool kMovesSums = sizeof(T) == 4 && kMath != Math::kTensor;
  // The steps between two moves into subtotals, fewer for FMA, which rounds 16 times as often. The
  // tests hold the error to twice SGEMM's, up to K = 2^20.
  constexpr int kStepsPerMove = kMath == Math::kSplit ? 32 : 8;
  Subtotals<kBlocks * kBlock> subtotals;
  const auto sum = [&](int i) -> float& {
    return multiplier.sums[i / 32].at[i / 16 % 2][i / 4 % 4][i % 4];
  };
  int added = 0;
  GroupWalk adding{group};
  // The first turns only fill the stages.
#pragma unroll 1
  for (int stage = 1 - stages; stage < 0 || adding.next(p);
       stage = stage + 1 == stages ? 0 : stage + 1) {
    if (stage >= 0) {
      stages == kMaxLockstepStages ? await_copies<kMaxLockstepStages - 2>() : await_copies();
      __syncthreads();  // this stage is full, and every warp has left the last
    }
    copy_next(stage <= 0 ? stage + stages - 1 : stage - 1);
    if (stage < 0) continue;
    if (stages == 1) __syncthreads();
    const uint32_t slab = shared_address(shared) + stage * kStageBytes;
    multiplier.add(slab, slab + (kBlocks + warp) * kBlockBytes<T>, job.a.along_k,
                   adding.quarters());
    if (kMovesSums && ++added % kStepsPerMove == 0) subtotals.take(added == kStepsPerMove, sum);
  }
  if (kMovesSums && added >= kStepsPerMove) subtotals.give_back(sum);
  __syncthreads();
  const uint32_t staging = shared_address(shared) + warp * kStagingBytes;
  store_blocks<T, 1>(job, kBlocks, multiplier.inexact(), ordinal == 0, row, strip, staging,
                     [&](int block) {
                       __syncwarp();
#pragma unroll
                       for (int each = 0; each < kBlocks; ++each) {
                         if (each == block)
                           stage_block<T>(job, multiplier.sums[each], kWAlongK, staging);
                       }
                       __syncwarp();
                     });
}

}  // namespace

void launch_lockstep(const Job& job, const Choice& choice, const Gpu& gpu, cudaStream_t stream) {
  const Problem& p = job.p;
  const int bytes = std::max(choice.stages * lockstep_stage_bytes(element_bytes(p.dtype)),
                             kStrips * kStagingBytes);
  const LaunchShape shape{dim3(ceil_div(p.rows, kLockstepRows) * p.groups()), kThreads, bytes};
  dispatch_multiplier(p.dtype, choice.math, job.w.along_k,
                      [&]<typename T>(Type<T>, auto math, auto w_along_k) {
                        const auto kernel = lockstep_kernel<T, math.value, w_along_k.value>;
                        reserve_shared(kernel, gpu.shared_bytes);
                        launch("the lockstep kernel", kernel, shape, stream, job, choice.stages);
                      });
}

}  // namespace spmm::tile
