// Finds the live parts of `a`, and converts between live words and masks. The scan gives a thread
// block to each word, which covers 32 x 256 elements of `a`; a thread has all of its vectors in
// flight at once. Bound by device memory. `a` may have any strides, and elements of 2 or 4 bytes.
#include "kernels/common/launch.cuh"
#include "kernels/common/reduction.cuh"
#include "kernels/tile/live.h"

namespace spmm::tile {
namespace {

constexpr int kThreads = 256;

struct Words {
  uint32_t* live;
  unsigned groups;
  unsigned steps;
};

// Bits is an unsigned type of the element's size.
template <typename Bits, bool kAlongK>
__global__ void __launch_bounds__(kThreads)
    scan_kernel(const __grid_constant__ Operand a, const Words words) {
  constexpr int N = kVector<Bits>;
  constexpr int kAcross = (kAlongK ? kBlock : kGroupColumns) / N;
  constexpr int kPasses = kBlock * kGroupColumns / N / kThreads;
  constexpr uint32_t kMagnitudes = sizeof(Bits) == 2 ? 0x7fff7fffu : 0x7fffffffu;
  __shared__ uint32_t found[kThreads / kWarp];
  await_previous_kernel();
  admit_next_kernel();

  // Neighbouring thread blocks read neighbouring memory.
  const int group = kAlongK ? blockIdx.x / words.steps : blockIdx.x % words.groups;
  const int step = kAlongK ? blockIdx.x % words.steps : blockIdx.x / words.groups;
  const int element = (kAlongK ? step * kBlock : group * kGroupColumns) + threadIdx.x % kAcross * N;
  const int first_line = (kAlongK ? group * kGroupColumns : step * kBlock) + threadIdx.x / kAcross;
  const auto line = [&](int pass) { return first_line + pass * (kThreads / kAcross); };
  const auto source = [&](int pass) {
    return static_cast<const Bits*>(a.lines.data) + line(pass) * a.lines.stride +
           element * a.element_stride;
  };

  uint4 vectors[kPasses] = {};
  if (a.has_vectors() && element + N <= a.lines.length) {
#pragma unroll
    for (int pass = 0; pass < kPasses; ++pass) {
      if (line(pass) < a.lines.count) vectors[pass] = load_streaming<uint4>(source(pass));
    }
  } else {
#pragma unroll 1
    for (int i = 0; i < N && element + i < a.lines.length; ++i) {
#pragma unroll
      for (int pass = 0; pass < kPasses; ++pass) {
        if (line(pass) < a.lines.count) vectors[pass].x |= source(pass)[i * a.element_stride];
      }
    }
  }
  uint32_t word = 0;
#pragma unroll
  for (int pass = 0; pass < kPasses; ++pass) {
    const uint4 v = vectors[pass];
    if (((v.x | v.y | v.z | v.w) & kMagnitudes) == 0) continue;
    word |= kAlongK ? live_bit(element, line(pass)) : live_bit(line(pass), element);
  }

  word = warp_or(word);
  if (threadIdx.x % kWarp == 0) found[threadIdx.x / kWarp] = word;
  __syncthreads();
  if (threadIdx.x > 0) return;
  for (const uint32_t other : found) word |= other;
  words.live[int64_t{group} * words.steps + step] = word;
}

// A warp makes each word, a lane for each bit.
__global__ void __launch_bounds__(kThreads)
    mask_to_live_kernel(const Mask mask, const Words words, int inner, int width) {
  await_previous_kernel();
  admit_next_kernel();
  const int64_t index = (int64_t{blockIdx.x} * kThreads + threadIdx.x) / kWarp;
  if (index >= int64_t{words.groups} * words.steps) return;
  const int lane = lane_index();
  const int k = index % words.steps * kBlock + lane % 2 * kQuarter;
  const int column = index / words.steps * kGroupColumns + lane / 2 * kQuarter;
  const bool live =
      k < inner && column < width &&
      mask.data[k / mask.tile * mask.row_stride + column / mask.tile * mask.col_stride];
  const uint32_t word = warp_or(live ? live_bit(k, column) : 0);
  if (lane == 0) words.live[index] = word;
}

// A thread writes each tile's bool.
__global__ void __launch_bounds__(kThreads)
    live_to_mask_kernel(const Words words, const Mask mask, int inner, int width) {
  await_previous_kernel();
  const int64_t index = int64_t{blockIdx.x} * kThreads + threadIdx.x;
  const int64_t across = ceil_div(width, mask.tile);
  if (index >= across * ceil_div(inner, mask.tile)) return;
  const int first_k = index / across * mask.tile;
  const int first_column = index % across * mask.tile;
  const uint32_t* live = words.live + int64_t{first_column / kGroupColumns} * words.steps;
  uint32_t any = 0;
  for (int k = first_k; k < min(first_k + mask.tile, inner); k += kQuarter) {
    for (int column = first_column; column < first_column + mask.tile; column += kQuarter) {
      any |= live[k / kBlock] & live_bit(k, column);
    }
  }
  mask.data[index / across * mask.row_stride + index % across * mask.col_stride] = any != 0;
}

Words words_of(const Problem& p, const uint32_t* live) {
  return {const_cast<uint32_t*>(live), static_cast<unsigned>(p.groups()),
          static_cast<unsigned>(p.steps())};
}

}  // namespace

void scan(const Problem& p, uint32_t* live, cudaStream_t stream) {
  const Operand a = a_operand(p);
  const auto kernel =
      element_bytes(p.dtype) == 2
          ? (a.along_k ? scan_kernel<uint16_t, true> : scan_kernel<uint16_t, false>)
          : (a.along_k ? scan_kernel<uint32_t, true> : scan_kernel<uint32_t, false>);
  launch("the scan for live tiles", kernel, {dim3(int64_t{p.groups()} * p.steps()), kThreads},
         stream, a, words_of(p, live));
}

void mask_to_live(const Problem& p, const Mask& mask, uint32_t* live, cudaStream_t stream) {
  const dim3 grid(ceil_div(int64_t{p.groups()} * p.steps(), kThreads / kWarp));
  launch("reading the mask", mask_to_live_kernel, {grid, kThreads}, stream, mask, words_of(p, live),
         p.inner, p.width);
}

void live_to_mask(const Problem& p, const uint32_t* live, const Mask& mask, cudaStream_t stream) {
  const dim3 grid(ceil_div(ceil_div(p.inner, mask.tile) * ceil_div(p.width, mask.tile), kThreads));
  launch("writing the mask", live_to_mask_kernel, {grid, kThreads}, stream, words_of(p, live), mask,
         p.inner, p.width);
}

}  // namespace spmm::tile
