// A block takes 128 outputs of up to 128 rows of x, over a slice of the inputs. Each of its two
// teams of four warps has half of the outputs, and one splits its weights while the other
// multiplies. Each step's sums start from zero, as the tensor cores cut off where they add.
//
// Bound by the tensor cores, and on few rows by device memory. Needs sm_90a.
#include "kernels/common/async_copy.cuh"
#include "kernels/common/launch.cuh"
#include "kernels/fused/run.h"
#include "kernels/fused/terms.cuh"
#include "kernels/tile/split.cuh"
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
#include "kernels/common/wgmma.cuh"
#endif

namespace spmm::fused {
namespace {

constexpr int kThreads = 8 * kWarp;
constexpr int kStages = 3;
constexpr int kLineBytes = 2 * kStep;
constexpr int kSwizzleBytes = 8 * kLineBytes;  // and the alignment that it needs

#ifdef __CUDA_ARCH_FEAT_SM90_ALL

constexpr int kStepsAhead = 3;  // that weights are asked into L2

// For each 16 inputs of a step, the eight weights that are a lane's operand: those of its two
// adjacent outputs, for two pairs of inputs that lie eight apart. They come in adjacent pairs.
template <bool kAlongK>
struct Weights {
  float2 at[4][4];

  __device__ static int64_t stride(const Problem& p) {
    return kAlongK ? p.weight.col_stride : p.weight.row_stride;
  }

  __device__ static const float* address(const Problem& p, int output, int k) {
    return static_cast<const float*>(p.weight.data) +
           (kAlongK ? output * stride(p) + k : k * stride(p) + output);
  }

  // The block's weights of a step are a line of 128 bytes for each thread.
  __device__ static void ask_for(const Problem& p, int first_output, int step, int end) {
    const int output = first_output + (kAlongK ? threadIdx.x / 2 : threadIdx.x % 4 * 32);
    const int k = step * kStep + (kAlongK ? threadIdx.x % 2 * 32 : threadIdx.x / 4);
    if (output < p.width && k < end) prefetch(address(p, output, k));
  }

  __device__ void fetch(const Problem& p, int output, int step, int end) {
    const int first = step * kStep + lane_index() % 4 * 2;
    const float* corner = address(p, output, first);
    const int left = output < p.width ? end - first : 0;
#pragma unroll
    for (int i = 0; i < 16; ++i) {
      const int k = i / 2 * 8;
      const float* source = corner + (kAlongK ? i % 2 * stride(p) + k : (k + i % 2) * stride(p));
      at[i / 4][i % 4] = k < left ? load_global<float2>(source) : float2{};
    }
  }

  template <int kPlanes>
  __device__ tile::Terms split(int sixteen) const {
    Pack<float, 8> floats;
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const float2 first = at[sixteen][i & 2];
      const float2 second = at[sixteen][i | 1];
      floats.at[i] = kAlongK ? at[sixteen][i].x : i % 2 == 0 ? first.x : first.y;
      floats.at[i + 4] = kAlongK ? at[sixteen][i].y : i % 2 == 0 ? second.x : second.y;
    }
    return kPlanes == 1 ? cut_off_terms(floats) : tile::split(floats);
  }
};

template <int kRows, int kPlanes, bool kAlongK>
__device__ void multiply(const Problem& p, const uint16_t* x, float* out, char* shared) {
  constexpr int kPlaneBytes = kRows * kLineBytes;
  constexpr int kProducts = kPlanes == 1 ? 3 : tile::kTermProducts;
  const int thread = threadIdx.x;
  const bool leads = __shfl_sync(kAllLanes, thread, 0) < kThreads / 2;
  const auto row_blocks = static_cast<unsigned>(ceil_div(p.batch, kRows));
  const int64_t first_row = int64_t{blockIdx.x % row_blocks} * kRows;
  const int first_output = blockIdx.x / row_blocks * kOutputs;
  const int output = first_output + thread / kWarp * 16 + lane_index() / 4 * 2;
  const auto first_step = static_cast<int>(p.pitch() / kStep * blockIdx.y / gridDim.y);
  const auto end_step = static_cast<int>(p.pitch() / kStep * (blockIdx.y + 1) / gridDim.y);
  const int end = min(end_step * kStep, p.inner);
  shared += -shared_address(shared) % kSwizzleBytes;
  const auto stage_of = [&](int step) { return shared + step % kStages * kPlanes * kPlaneBytes; };
  const auto copy_x = [&](int step) {
    char* target = stage_of(step) + thread / 8 * kLineBytes + ((thread ^ thread / 8) % 8) * 16;
#pragma unroll
    for (int line = 0; line < kRows && step < end_step; line += kThreads / 8) {
      const int64_t row = min(first_row + line + thread / 8, p.batch - 1);
#pragma unroll
      for (int plane = 0; plane < kPlanes; ++plane) {
        copy_vector_async(target + plane * kPlaneBytes + line * kLineBytes,
                          x + (plane * p.batch + row) * p.pitch() + step * kStep + thread % 8 * 8);
      }
    }
    commit_copies();
  };
  // Past this a step's x is there, and both teams have finished with the stage that is filled next.
  // They come to it at different places, which keeps them half a step apart, and which `bar.sync`
  // would not allow.
  const auto meet = [] {
    await_copies<kStages - 2>();
    publish_to_products();
    asm volatile("barrier.sync 1, %0;" ::"n"(kThreads) : "memory");
  };

  Weights<kAlongK> weights;
  weights.fetch(p, output, first_step, end);
  for (int i = 1; i < kStepsAhead; ++i) weights.ask_for(p, first_output, first_step + i, end);
  for (int i = 0; i < kStages - 1; ++i) copy_x(first_step + i);
  float totals[kRows / 2] = {};
  if (!leads) meet();
#pragma unroll 1
  for (int step = first_step; step < end_step; ++step) {
    tile::Terms terms[4];
#pragma unroll
    for (int i = 0; i < 4; ++i) terms[i] = weights.template split<kPlanes>(i);
    weights.fetch(p, output, step + 1, end);
    if (leads) meet();

    const uint32_t stage = shared_address(stage_of(step));
    const auto left = [&](int i) {
      return terms[i % 4].at[kPlanes == 1 ? 2 - i / 4 : tile::left_term(i / 4)];
    };
    const auto right = [&](int i) {
      const int plane = kPlanes == 1 ? 0 : tile::right_term(i / 4);
      return matrix_descriptor(stage, plane * kPlaneBytes + i % 4 * 32, kLineBytes, kSwizzleBytes);
    };
    float sums[kRows / 2];
    begin_products(sums);
    wgmma<__nv_bfloat16, true, false>(sums, left(0), right(0));
#pragma unroll
    for (int i = 1; i < 4 * kProducts; ++i) wgmma<__nv_bfloat16, true>(sums, left(i), right(i));
    commit_products();
    copy_x(step + kStages - 1);
    weights.ask_for(p, first_output, step + kStepsAhead, end);
    await_products(sums);
    if (!leads && step + 1 < end_step) meet();
#pragma unroll
    for (int i = 0; i < kRows / 2; ++i) totals[i] += sums[i];
  }

#pragma unroll
  for (int i = 0; i < kRows / 4; ++i) {
    const int at = i / 2 * 4 + i % 2;
    const int64_t row = first_row + i / 2 * 8 + lane_index() % 4 * 2 + i % 2;
    if (row >= p.batch || output >= p.width) continue;
    float* target = out + (blockIdx.y * p.batch + row) * p.width + output;
    *reinterpret_cast<float2*>(target) = {totals[at], totals[at + 2]};
  }
}

#endif

template <int kRows, int kPlanes, bool kAlongK>
__global__ void __launch_bounds__(kThreads, 1)
    fused_kernel(const __grid_constant__ Problem p, const uint16_t* x, float* sums) {
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
  extern __shared__ __align__(16) char shared[];
  await_previous_kernel();
  admit_next_kernel();
  multiply<kRows, kPlanes, kAlongK>(p, x, sums, shared);
#else
  __trap();
#endif
}

template <int kRows>
auto kernel_for(const Problem& p) {
  return p.planes == 3              ? fused_kernel<kRows, 3, true>
         : p.weight.row_stride == 1 ? fused_kernel<kRows, 1, true>
                                    : fused_kernel<kRows, 1, false>;
}

}  // namespace

void run(const Problem& p, const Choice& choice, const void* x, float* sums, cudaStream_t stream) {
  const auto kernel = choice.rows == 32   ? kernel_for<32>(p)
                      : choice.rows == 64 ? kernel_for<64>(p)
                                          : kernel_for<128>(p);
  const int bytes = kStages * p.planes * choice.rows * kLineBytes + kSwizzleBytes;
  reserve_shared(kernel, bytes);
  const dim3 grid(ceil_div(p.batch, choice.rows) * ceil_div(p.width, kOutputs), choice.slices);
  launch("the fused kernel", kernel, {grid, kThreads, bytes}, stream, p,
         static_cast<const uint16_t*>(x), sums);
}

}  // namespace spmm::fused
