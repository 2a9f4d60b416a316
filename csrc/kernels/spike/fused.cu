// Multiplies bfloat16 spikes by float32 weights, which it splits into their terms in registers. So
// the weights are read once, as they are stored. Needs sm_90a.
//
// A block takes 64 outputs of up to 128 rows. Its two teams of four warps take the steps of 64
// inputs in turn, so that one splits while the other multiplies. Each step's sums start from zero,
// as the tensor cores cut off where they add. Bound by L2, and on few rows by latency.
#include "kernels/common/async_copy.cuh"
#include "kernels/common/launch.cuh"
#include "kernels/spike/kernels.h"
#include "kernels/spike/terms.cuh"
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
#include "kernels/common/wgmma.cuh"
#endif

namespace spmm::spike {
namespace {

constexpr int kTeamThreads = 4 * kWarp;
constexpr int kTeams = 2;
constexpr int kStages = 3;
constexpr int kLineBytes = 2 * kFusedStep;
constexpr int kSwizzleBytes = 8 * kLineBytes;  // and the alignment that it needs

constexpr int shared_bytes(int rows) {
  return kTeams * kStages * rows * kLineBytes + kSwizzleBytes;
}

#ifdef __CUDA_ARCH_FEAT_SM90_ALL

// For each 16 inputs of a step, the eight weights that are a lane's operand: those of its two
// adjacent outputs, for two pairs of inputs that lie eight apart. They come in adjacent pairs.
template <bool kAlongK>
struct Weights {
  float2 at[4][4];

  __device__ void fetch(const Problem& p, int output, int step) {
    const Dense& w = p.weight;
    const int first = step * kFusedStep + lane_index() % 4 * 2;
    const int64_t stride = kAlongK ? w.col_stride : w.row_stride;
    const float* corner = static_cast<const float*>(w.data) +
                          (kAlongK ? output * stride + first : first * stride + output);
    const int left = output < p.width ? p.inner - first : 0;
#pragma unroll
    for (int i = 0; i < 16; ++i) {
      const int k = i / 2 * 8;
      const float* source = corner + (kAlongK ? i % 2 * stride + k : (k + i % 2) * stride);
      at[i / 4][i % 4] = k < left ? load_global<float2>(source) : float2{};
    }
  }

  // Gives [term][sixteen], with the largest terms last.
  __device__ void split(uint4 (&terms)[3][4]) const {
#pragma unroll
    for (int sixteen = 0; sixteen < 4; ++sixteen) {
      uint32_t words[3][4];
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        const float2 first = at[sixteen][i & 2];
        const float2 second = at[sixteen][i | 1];
        const float2 pair = kAlongK      ? at[sixteen][i]
                            : i % 2 == 0 ? float2{first.x, second.x}
                                         : float2{first.y, second.y};
        const Terms low(pair.x);
        const Terms high(pair.y);
#pragma unroll
        for (int term = 0; term < 3; ++term) {
          words[term][i] = __byte_perm(low.bits[term], high.bits[term], 0x7632);
        }
      }
#pragma unroll
      for (int term = 0; term < 3; ++term) memcpy(&terms[term][sixteen], words[term], 16);
    }
  }
};

template <int kRows, bool kAlongK>
__device__ void multiply(const Problem& p, const uint16_t* spikes, char* shared) {
  const int team = threadIdx.x / kTeamThreads;
  const int thread = threadIdx.x % kTeamThreads;
  const int lane = lane_index();
  const auto row_blocks = static_cast<unsigned>(ceil_div(p.batch, kRows));
  const int64_t first_row = int64_t{blockIdx.x % row_blocks} * kRows;
  const int output = blockIdx.x / row_blocks * kFusedOutputs + thread / kWarp * 16 + lane / 4 * 2;
  const auto steps = static_cast<int>(ceil_div(p.inner, kFusedStep));
  shared += -shared_address(shared) % kSwizzleBytes;
  const auto stage_of = [&](int step) {
    return shared + (team * kStages + step / kTeams % kStages) * kRows * kLineBytes;
  };
  const auto last_line = static_cast<int>(min(p.batch - first_row, int64_t{kRows})) - 1;
  const int64_t pitch = int64_t{steps} * kFusedStep;
  const auto copy_spikes = [&](int step) {
    char* target = stage_of(step) + thread / 8 * kLineBytes + ((thread ^ thread / 8) % 8) * 16;
    const uint16_t* source = spikes + first_row * pitch + step * kFusedStep + thread % 8 * 8;
#pragma unroll
    for (int line = 0; line < kRows; line += kTeamThreads / 8) {
      if (step >= steps) break;
      copy_vector_async(target + line * kLineBytes,
                        source + min(line + thread / 8, last_line) * pitch);
    }
    commit_copies();
  };

  Weights<kAlongK> weights;
  weights.fetch(p, output, team);
  copy_spikes(team);
  copy_spikes(team + kTeams);
  float totals[kRows / 2] = {};
#pragma unroll 1
  for (int step = team; step < steps; step += kTeams) {
    uint4 terms[3][4];
    weights.split(terms);
    weights.fetch(p, output, step + kTeams);
    await_copies<1>();
    publish_to_products();
    // Past this, all of the team has also finished with the stage that is filled next.
    asm volatile("bar.sync %0, %1;" ::"r"(team + 1), "n"(kTeamThreads) : "memory");

    const uint32_t stage = shared_address(stage_of(step));
    const auto part = [&](int sixteen) {
      return matrix_descriptor(stage, sixteen * 32, kLineBytes, kSwizzleBytes);
    };
    float sums[kRows / 2];
    begin_products(sums);
    wgmma<__nv_bfloat16, true, false>(sums, terms[0][0], part(0));
#pragma unroll
    for (int i = 1; i < 12; ++i) wgmma<__nv_bfloat16, true>(sums, terms[i / 4][i % 4], part(i % 4));
    commit_products();
    copy_spikes(step + 2 * kTeams);
    await_products(sums);
#pragma unroll
    for (int i = 0; i < kRows / 2; ++i) totals[i] += sums[i];
  }

  await_copies();
  __syncthreads();
  float* passed = reinterpret_cast<float*>(shared) + thread;
  if (team == 1) {
#pragma unroll
    for (int i = 0; i < kRows / 2; ++i) passed[i * kTeamThreads] = totals[i];
  }
  __syncthreads();
  if (team == 1 || output >= p.width) return;
  float2 bias{};
  if (const auto* own = static_cast<const float*>(p.bias.data)) {
    bias = {own[output * p.bias.col_stride], own[(output + 1) * p.bias.col_stride]};
  }
#pragma unroll
  for (int i = 0; i < kRows / 4; ++i) {
    const int at = i / 2 * 4 + i % 2;
    const int64_t row = first_row + i / 2 * 8 + lane % 4 * 2 + i % 2;
    if (row >= p.batch) continue;
    *reinterpret_cast<float2*>(static_cast<float*>(p.out) + row * p.width + output) = {
        totals[at] + passed[at * kTeamThreads] + bias.x,
        totals[at + 2] + passed[(at + 2) * kTeamThreads] + bias.y};
  }
}

#endif

template <int kRows, bool kAlongK>
__global__ void __launch_bounds__(kTeams* kTeamThreads, 1)
    fused_kernel(const __grid_constant__ Problem p, const uint16_t* spikes) {
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
  extern __shared__ __align__(16) char shared[];
  await_previous_kernel();
  admit_next_kernel();
  multiply<kRows, kAlongK>(p, spikes, shared);
#else
  __trap();
#endif
}

template <int kRows>
void start(const Problem& p, const void* spikes, cudaStream_t stream) {
  const auto kernel =
      p.weight.col_stride == 1 ? fused_kernel<kRows, false> : fused_kernel<kRows, true>;
  reserve_shared(kernel, shared_bytes(kRows));
  const dim3 grid(ceil_div(p.batch, kRows) * ceil_div(p.width, kFusedOutputs));
  launch("the product of spikes", kernel, {grid, kTeams * kTeamThreads, shared_bytes(kRows)},
         stream, p, static_cast<const uint16_t*>(spikes));
}

}  // namespace

void run_fused(const Problem& p, int rows, const void* spikes, cudaStream_t stream) {
  (rows == 32 ? start<32> : rows == 64 ? start<64> : start<128>)(p, spikes, stream);
}

}  // namespace spmm::spike
