// The join kernel: finishes the rows that span chunks; see partials.h.
//
// A warp takes a chunk's split row and a panel of columns, its lanes across the columns and along
// the partial totals. A row with very many of them gets the whole block. Bound by latency. Needs
// the split rows and partial totals that the kernel before it left.
#include "kernels/common/launch.cuh"
#include "kernels/csr/epilogue.cuh"
#include "kernels/csr/kernels.h"

namespace spmm::csr {
namespace {

constexpr int kWarps = kThreads / kWarp;
// A lane loads kInFlight partial totals in a round, and a row that would take a warp over
// kMaxWarpRounds goes to the block. Both are estimates.
constexpr int kInFlight = 4;
constexpr int kMaxWarpRounds = 3;

struct Parts {
  int64_t row;
  int tails;  // how many chunks before the head's hold a tail of the row
};

// Combines every `along`-th of a row's partial totals from the `first`. The head is number 0, and
// the tails count backwards from it.
template <typename Sums>
__device__ Sums gather_parts(const Partials& partials, int64_t chunk, int tails, int first,
                             int along, int vector) {
  Sums sums = Sums::identity();
  if (vector >= partials.vectors) return sums;
  const Sums* own_tail = partials.tail<Sums>(blockIdx.z, chunk) + vector;
  const int vectors = static_cast<int>(partials.vectors);
#pragma unroll 1
  for (; first <= tails; first += along * kInFlight) {
    Sums parts[kInFlight];
#pragma unroll
    for (int i = 0; i < kInFlight; ++i) {
      const int back = first + i * along;
      parts[i] = Sums::identity();
      if (back <= tails) parts[i] = own_tail[int64_t{back == 0 ? 1 : -2 * back} * vectors];
    }
#pragma unroll
    for (int i = 0; i < kInFlight; ++i) sums.combine(parts[i]);
  }
  return sums;
}

template <typename T, int N, typename Op>
__global__ void __launch_bounds__(kThreads, 4)
    join_kernel(const __grid_constant__ Problem p, const Partials partials, int log_across,
                int64_t chunk_length, Fallback fallback) {
  using Sums = Total<T, N, Op>;
  __shared__ Sums exchange[kThreads];
  __shared__ Parts for_block[kWarps];
  await_previous_kernel();
  admit_next_kernel();
  if (fallback != nullptr && *fallback == 0) return;

  const int across = 1 << log_across;
  const int lane = lane_index();
  const int warp = threadIdx.x / kWarp;
  const int vector = (blockIdx.y << log_across) + (lane & (across - 1));
  const int64_t first_chunk = int64_t{blockIdx.x} * kWarps;
  const int64_t chunk = first_chunk + warp;
  if (chunk > 0 && chunk < partials.chunks && vector < partials.vectors) {
    // The parts of the usual case then arrive together with the split.
    prefetch_near(partials.tail<Sums>(blockIdx.z, chunk - 1) + vector);
    prefetch_near(partials.head<Sums>(blockIdx.z, chunk) + vector);
  }
  const SplitRow split = chunk < partials.chunks
                             ? partials.split_rows[blockIdx.z * partials.chunks + chunk]
                             : SplitRow{-1, 0};
  const Epilogue<T, N, false, true> out(p, blockIdx.z, int64_t{vector} * N);

  Parts left{-1, 0};
  if (split.row < 0 || split.row >= p.rows || split.start < 0 || chunk == 0) {
    // No row ends here that began earlier; or a damaged plan left the list unwritten.
  } else if (split.start >= (chunk - 1) * chunk_length) {
    // The usual case: a short row that crosses one boundary.
    if (lane < across && vector < partials.vectors) {
      Sums sums = partials.tail<Sums>(blockIdx.z, chunk - 1)[vector];
      sums.combine(partials.head<Sums>(blockIdx.z, chunk)[vector]);
      out.store(split.row, sums);
    }
  } else {
    const int tails = static_cast<int>(chunk - split.start / chunk_length);
    const int along = kWarp >> log_across;
    if (tails < kMaxWarpRounds * kInFlight * along) {
      Sums sums = gather_parts<Sums>(partials, chunk, tails, lane >> log_across, along, vector);
      sums.combine_team(across, kWarp);
      if (lane < across) out.store(split.row, sums);
    } else {
      left = {split.row, tails};
    }
  }

  if (lane == 0) for_block[warp] = left;
  if (!__syncthreads_or(left.row >= 0)) return;
#pragma unroll 1
  for (int other = 0; other < kWarps; ++other) {
    const Parts parts = for_block[other];
    if (parts.row < 0) continue;
    Sums sums = gather_parts<Sums>(partials, first_chunk + other, parts.tails,
                                   threadIdx.x >> log_across, kThreads >> log_across, vector);
    sums.combine_block(across, exchange);
    if (threadIdx.x < across) out.store(parts.row, sums);
  }
}

}  // namespace

void launch_join(const Problem& p, const Choice& choice, const Partials& partials,
                 Fallback fallback, cudaStream_t stream) {
  const int across = power_of_two_up_to(partials.vectors, kWarp);
  const dim3 grid(ceil_div(partials.chunks, kWarps), ceil_div(partials.vectors, across), p.batch);
  dispatch_total(p.dtype, choice.vector, p.reduce,
                 [&]<typename T, int N, typename Op>(Type<Total<T, N, Op>>) {
                   launch("the join kernel", join_kernel<T, N, Op>, {grid, kThreads}, stream, p,
                          partials, __builtin_ctz(across), choice.chunk, fallback);
                 });
}

}  // namespace spmm::csr
