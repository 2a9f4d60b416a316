// The join kernel: finishes the rows that several blocks shared; see partials.h.
//
// A warp takes a chunk's split row and a panel of columns, its lanes across the columns and along
// the partial totals. A row with very many of them gets the whole block. Bound by latency.
#include <algorithm>

#include "kernels/common/launch.cuh"
#include "kernels/csr/epilogue.cuh"
#include "kernels/csr/kernels.h"

namespace spmm::csr {
namespace {

constexpr int kWarps = kThreads / kWarp;
constexpr int kInFlight = 4;

// Combines every `along`-th of a split row's partial totals, starting with the `first`.
template <typename Sums>
__device__ Sums gather_partials(const Partials& partials, int64_t chunk, int64_t first,
                                int along, int64_t vector) {
  Sums sums = Sums::identity();
  if (vector >= partials.vectors) return sums;
#pragma unroll 1
  for (; first <= chunk; first += along * kInFlight) {
    Sums parts[kInFlight];
#pragma unroll
    for (int i = 0; i < kInFlight; ++i) {
      const int64_t at = first + i * along;
      const Sums* part = partials.tail<Sums>(blockIdx.z, at) + (at == chunk ? partials.vectors : 0);
      parts[i] = at <= chunk ? part[vector] : Sums::identity();
    }
#pragma unroll
    for (int i = 0; i < kInFlight; ++i) sums.combine(parts[i]);
  }
  return sums;
}

template <typename T, int N, typename Op>
__global__ void __launch_bounds__(kThreads, 4)
    join_kernel(const __grid_constant__ Problem p, const Partials partials, int log_across, int64_t chunk_entries,
                Fallback fallback, int flags) {
  using Sums = Total<T, N, Op>;
  __shared__ Sums exchange[kThreads];
  __shared__ struct {
    int64_t row;
    int64_t began;
  } for_block[kWarps];
  if (flags & 16) admit_next_kernel();
  await_previous_kernel();
  if (!(flags & 32)) admit_next_kernel();
  if (fallback != nullptr && *fallback == 0) return;

  const int across = 1 << log_across;
  const int lane = threadIdx.x % kWarp;
  const int warp = threadIdx.x / kWarp;
  const int64_t first_chunk = int64_t{blockIdx.x} * kWarps;
  const int64_t chunk = first_chunk + warp;
  const SplitRow split = chunk < partials.chunks
                             ? partials.split_rows[blockIdx.z * partials.chunks + chunk]
                             : SplitRow{-1, 0};
  const int along = kWarp >> log_across;
  // Most split rows begin in the chunk before, which spares a 64-bit division.
  const bool is_short = split.row < 0 || split.first_entry >= (chunk - 1) * chunk_entries;
  const int64_t began = is_short ? chunk - 1 : split.first_entry / chunk_entries;
  const bool too_long = chunk - began >= 3 * kInFlight * along;
  if (lane == 0) for_block[warp] = {too_long ? split.row : -1, began};

  const int64_t vector = int64_t{blockIdx.y} * across + (lane & (across - 1));
  const Epilogue<T, N> out(p, blockIdx.z, vector * N);
  if (split.row >= 0 && !too_long) {
    Sums sums = gather_partials<Sums>(partials, chunk, began + (lane >> log_across),
                                      along, vector);
    sums.combine_team(across, kWarp);
    if (lane < across) out.store(split.row, sums);
  }
  if (!__syncthreads_or(too_long)) return;
#pragma unroll 1
  for (int other = 0; other < kWarps; ++other) {
    const auto shared = for_block[other];
    if (shared.row < 0) continue;
    Sums sums = gather_partials<Sums>(partials, first_chunk + other,
                                      shared.began + (threadIdx.x >> log_across),
                                      kThreads >> log_across, vector);
    sums.combine_block(across, exchange);
    if (threadIdx.x < across) out.store(shared.row, sums);
  }
}

}  // namespace

void launch_join(const Problem& p, const Choice& choice, const Partials& partials,
                 Fallback fallback, cudaStream_t stream) {
  const int across = power_of_two_up_to(partials.vectors, kWarp);
  const dim3 grid(ceil_div(partials.chunks, kWarps),
                  ceil_div(partials.vectors, across), p.batch);
  dispatch_total(p.dtype, choice.vector, p.reduce,
                 [&]<typename T, int N, typename Op>(Type<Total<T, N, Op>>) {
                   launch("the join kernel", join_kernel<T, N, Op>, {grid, kThreads, 0, !(choice.flags & 64)}, stream, p,
                          partials, __builtin_ctz(across), choice.chunk, fallback, choice.flags);
                 });
}

}  // namespace spmm::csr
