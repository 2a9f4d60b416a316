// Makes the bfloat16 operands of a float32 product of spikes, and finishes the fused kernel's sums.
// choice.h says what the operands' inner dimension holds. These kernels are bound by
// device memory, and take float32 weights and spikes (or spikes as bytes) of any strides.
#include "kernels/common/launch.cuh"
#include "kernels/common/reduction.cuh"
#include "kernels/fused/terms.cuh"
#include "kernels/spike/kernels.h"
#include "kernels/tile/problem.h"

namespace spmm::spike {
namespace {

constexpr int kThreads = 256;
constexpr uint16_t kOne = 0x3f80;  // 1.0 in bfloat16
// A spike may have two significant bits, as counts up to 4 do. The longer the products are, the
// more the tensor cores cut off: with all eight bits of bfloat16, up to 25 times SGEMM's error.
constexpr int kKeptBits = 1 + 8 + 1;  // the sign, the exponent and one of the fraction

// Stores the terms of eight adjacent floats. They go smallest first, as tensor cores cut off where
// they add.
template <typename Read>
__device__ void store_terms(const Read& read, uint16_t* target, int64_t apart) {
  Pack<float, 8> floats;
#pragma unroll
  for (int i = 0; i < 8; ++i) floats.at[fused::place_of(i)] = read(i);
  const tile::Terms terms = fused::cut_off_terms(floats);
#pragma unroll
  for (int term = 0; term < 3; ++term) {
    *reinterpret_cast<uint4*>(target + term * apart) = terms.at[2 - term];
  }
}

// A block splits 64 x 64 weights, or the bias and the padding after them. It reads along whichever
// side is contiguous.
__global__ void __launch_bounds__(kThreads)
    stack_weights_kernel(const __grid_constant__ Problem p, uint16_t* terms, int64_t stride) {
  constexpr int kSide = 64;
  __shared__ float square[kSide][kSide + 1];
  await_previous_kernel();
  admit_next_kernel();
  const int64_t padded = round_up(p.inner, 8);
  const auto across = static_cast<unsigned>(ceil_div(stride, kSide));
  const int64_t first_k = int64_t{blockIdx.x / across} * kSide;
  const int64_t first_n = int64_t{blockIdx.x % across} * kSide;
  const auto at = [&](const Dense& matrix, int64_t k, int64_t n) {
    const auto* data = static_cast<const float*>(matrix.data);
    const bool is_inside = data != nullptr && k < p.inner && n < p.width;
    return is_inside ? data[k * matrix.row_stride + n * matrix.col_stride] : 0;
  };
  if (first_k >= padded) {
    const int64_t n = first_n + threadIdx.x * 8;
    if (threadIdx.x >= kSide / 8 || n >= stride) return;
    uint16_t* tail = terms + 3 * padded * stride + n;
    store_terms([&](int i) { return at(p.bias, 0, n + i); }, tail, stride);
    for (int row = 3; row < 8; ++row) *reinterpret_cast<uint4*>(tail + row * stride) = {};
    return;
  }

  const bool along_k = p.weight.row_stride < p.weight.col_stride;
#pragma unroll
  for (int i = 0; i < kSide * kSide / kThreads; ++i) {
    const int slow = i * (kThreads / kSide) + threadIdx.x / kSide;
    const int fast = threadIdx.x % kSide;
    const int k = along_k ? fast : slow;
    const int n = along_k ? slow : fast;
    square[k][n] = at(p.weight, first_k + k, first_n + n);
  }
  __syncthreads();
  for (int i = threadIdx.x; i < kSide * kSide / 8; i += kThreads) {
    const int k = i / 8;
    const int n = i % 8 * 8;
    if (first_k + k >= padded || first_n + n >= stride) continue;
    store_terms([&](int j) { return square[k][n + j]; },
                terms + (first_k + k) * stride + first_n + n, padded * stride);
  }
}

// A thread adds up the slices of two adjacent results, and their bias.
__global__ void __launch_bounds__(kThreads)
    add_slices_kernel(const __grid_constant__ Problem p, const float2* sums, int slices) {
  await_previous_kernel();
  admit_next_kernel();
  const unsigned at = blockIdx.x * kThreads + threadIdx.x;
  const int64_t pairs = p.batch * p.width / 2;
  if (at >= pairs) return;
  float2 total{};
  if (const auto* bias = static_cast<const float*>(p.bias.data)) {
    const int64_t n = 2 * at % p.width;
    total = {bias[n * p.bias.col_stride], bias[(n + 1) * p.bias.col_stride]};
  }
#pragma unroll 4
  for (int slice = 0; slice < slices; ++slice) {
    const float2 part = sums[slice * pairs + at];
    total = {total.x + part.x, total.y + part.y};
  }
  static_cast<float2*>(p.out)[at] = total;
}

template <typename Spike>
__device__ Pack<float, 8> load_eight(const Problem& p, int64_t row, int k) {
  const Spike* source = static_cast<const Spike*>(p.spikes.data) + row * p.spikes.row_stride +
                        k * p.spikes.col_stride;
  Pack<Spike, 8> loaded{};
  if (p.spikes.col_stride == 1 && k + 8 <= p.inner &&
      reinterpret_cast<uintptr_t>(source) % alignof(Pack<Spike, 8>) == 0) {
    loaded = *reinterpret_cast<const Pack<Spike, 8>*>(source);
  } else {
#pragma unroll
    for (int i = 0; i < 8; ++i) {
      if (k + i < p.inner) loaded.at[i] = source[i * p.spikes.col_stride];
    }
  }
  Pack<float, 8> floats;
#pragma unroll
  for (int i = 0; i < 8; ++i) floats.at[i] = loaded.at[i];
  return floats;
}

// A warp takes 16 rows by 64 inputs, a lane eight inputs of four rows; a block covers 128 rows. It
// so finds half of each of two live words.
template <typename Spike>
__global__ void __launch_bounds__(kThreads)
    stack_spikes_kernel(const __grid_constant__ Problem p, bool is_fused, uint16_t* stacked,
                        uint16_t* live) {
  constexpr int kPasses = 4;
  __shared__ uint32_t found[kThreads / kWarp][2];
  await_previous_kernel();
  admit_next_kernel();
  const int lane = lane_index();
  const int warp = threadIdx.x / kWarp;
  const int64_t padded = round_up(p.inner, 8);
  const int steps = (p.inner + tile::kBlock - 1) / tile::kBlock;
  const int across = (steps + 1) / 2;
  const int half = blockIdx.x / across;  // of a group
  const int k = blockIdx.x % across * 64 + lane % 8 * 8;
  const int first_row = half * 128 + warp * tile::kQuarter + lane / 8;

  uint4 packed[kPasses] = {};
  bool is_exact = true;
#pragma unroll
  for (int pass = 0; pass < kPasses; ++pass) {
    if (first_row + 4 * pass >= p.batch || k >= p.inner) continue;
    const Pack<float, 8> floats = load_eight<Spike>(p, first_row + 4 * pass, k);
    Pack<uint16_t, 8> tops;
#pragma unroll
    for (int i = 0; i < 8; ++i) {
      tops.at[i] = __float_as_uint(floats.at[i]) >> 16;
      is_exact &= __float_as_uint(floats.at[i]) << kKeptBits == 0 && isfinite(floats.at[i]);
    }
    packed[pass] = same_bits<uint4>(tops);
  }
  // A quarter is live if any of the eight lanes that share it holds a graded spike.
  const bool is_live = __ballot_sync(kAllLanes, !is_exact) & 0x03030303u << (lane & 6);
#pragma unroll
  for (int pass = 0; pass < kPasses; ++pass) {
    if (first_row + 4 * pass >= p.batch) continue;
    const uint4 eight = is_live ? uint4{} : packed[pass];
    if (is_fused) {
      const int64_t pitch = round_up(p.inner, fused::kStep);
      *reinterpret_cast<uint4*>(stacked + (first_row + 4 * pass) * pitch + k) = eight;
    }
    if (is_fused || k >= padded) continue;
    uint16_t* row = stacked + (first_row + 4 * pass) * (3 * padded + 8);
#pragma unroll
    for (int term = 0; term < 3; ++term) {
      *reinterpret_cast<uint4*>(row + term * padded + k) = eight;
    }
    if (k == 0) *reinterpret_cast<uint4*>(row + 3 * padded) = {kOne << 16 | kOne, kOne, 0, 0};
  }

  if (live != nullptr) {
#pragma unroll
    for (int step = 0; step < 2; ++step) {
      const bool counts = is_live && lane % 8 / 4 == step;
      const uint32_t bits = warp_or(counts ? tile::live_bit(k, first_row % 128) : 0);
      if (lane == 0) found[warp][step] = bits;
    }
    __syncthreads();
    const int step = blockIdx.x % across * 2 + threadIdx.x;
    if (threadIdx.x >= 2 || step >= steps) return;
    uint32_t bits = 0;
    for (const auto& of_warp : found) bits |= of_warp[threadIdx.x];
    live[(int64_t{half / 2} * steps + step) * 2 + half % 2] = bits;
  }
}

}  // namespace

void stack_weights(const Problem& p, void* terms, int64_t stride, cudaStream_t stream) {
  const dim3 grid((ceil_div(p.inner, 64) + 1) * ceil_div(stride, 64));
  launch("splitting the weights", stack_weights_kernel, {grid, kThreads}, stream, p,
         static_cast<uint16_t*>(terms), stride);
}

void add_slices(const Problem& p, const float* sums, int slices, cudaStream_t stream) {
  launch("adding up slices", add_slices_kernel,
         {dim3(ceil_div(p.batch * p.width / 2, kThreads)), kThreads}, stream, p,
         reinterpret_cast<const float2*>(sums), slices);
}

void stack_spikes(const Problem& p, bool is_fused, void* stacked, uint32_t* live,
                  cudaStream_t stream) {
  const dim3 grid(2 * ceil_div(p.batch, tile::kGroupColumns) * ceil_div(p.inner, 64));
  launch("converting the spikes",
         p.spikes_are_bytes ? stack_spikes_kernel<uint8_t> : stack_spikes_kernel<float>,
         {grid, kThreads}, stream, p, is_fused, static_cast<uint16_t*>(stacked),
         reinterpret_cast<uint16_t*>(live));
}

}  // namespace spmm::spike
