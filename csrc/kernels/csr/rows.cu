// The row kernels: "thread", "vector" and "block" are this code with teams of different sizes.
//
// A team owns a row. Its lanes form `along` groups that take the entries in turn, each with
// `across` lanes side by side over a panel of columns. A team is one group ("thread"), up to a warp
// ("vector") or the block ("block"). Longer rows get more threads: the warp, or else the block,
// takes one that would keep its team too long, and a row longer than `chunk` is left to extra
// blocks at the front of the grid, one for each chunk of entries, and to the join kernel.
//
// Nothing is searched or staged before the first loads, so these have the shortest latency, which
// is what bounds them; they lose to the staged kernel where neighbouring rows differ much. All
// indexing is 64-bit, and with one column per lane b may have any strides.
#include <algorithm>

#include "kernels/common/launch.cuh"
#include "kernels/csr/epilogue.cuh"
#include "kernels/csr/kernels.h"
#include "kernels/csr/warm.cuh"

namespace spmm::csr {
namespace {

constexpr int kInFlight = 4;
// In a round each lane loads kInFlight entries. A team keeps a row of up to kTeamRounds, or up to
// twice the mean length, and a warp takes one of up to kWarpRounds. All three are estimates.
constexpr int kTeamRounds = 2;
constexpr int kWarpRounds = 6;

struct Shape {
  int log_across;
  int log_team;
  int log_run;
  int64_t row_blocks;
  int64_t chunk;       // INT64_MAX where blocks share no rows
  int64_t team_limit;  // the longest row that a team keeps
  int64_t warp_limit;  // the longest row that a warp takes
};

// Multiplies one lane's part of a range of entries: every `along`-th, starting with the `group`-th.
template <typename T, int N, typename Op>
__device__ Total<T, N, Op> multiply_entries(const Problem& p, Matrix<T>& a, Span entries, int group,
                                            int along, int64_t column) {
  auto sums = Total<T, N, Op>::identity();
  if (column >= p.width) return sums;
  const T* b =
      static_cast<const T*>(p.b.data) + blockIdx.z * p.b.batch_stride + column * p.b.col_stride;
  a.with_cursor(entries.begin + group, [&]<typename Index>(Cursor<T, Index> cursor) {
#pragma unroll 1
    for (int64_t all_left = entries.length() - group; all_left > 0; all_left -= along * kInFlight) {
      const int left = static_cast<int>(min(all_left, int64_t{kThreads * kInFlight}));
      Fetched<T, Index> fetched[kInFlight];
      cursor.fetch(fetched, along, left);
      cursor = cursor + along * kInFlight;
      Accumulator<T> weights[kInFlight];
      Pack<T, N> gathered[kInFlight];
#pragma unroll
      for (int i = 0; i < kInFlight; ++i) {
        const auto entry = a.template entry<Op>(fetched[i]);
        weights[i] = entry.weight;
        gathered[i] = load<Pack<T, N>>(b + entry.column * p.b.row_stride);
      }
#pragma unroll
      for (int i = 0; i < kInFlight; ++i) {
        if (i * along < left) sums.accumulate(weights[i], gathered[i]);
      }
    }
  });
  return sums;
}

template <typename T, int N, typename Op>
struct Block {
  using Sums = Total<T, N, Op>;

  struct Shared {
    Sums exchange[kThreads];
    unsigned deferred[kThreads / kWarp];  // a bit for the first lane of each team that gave up
    int64_t end_rows[2];
  };

  const Problem& p;
  const Shape& shape;
  Shared& shared;
  Matrix<T> a;

  __device__ int across() const { return 1 << shape.log_across; }

  __device__ int64_t vector() const {
    return (int64_t{blockIdx.y} << shape.log_across) + (fresh_thread_index() & (across() - 1));
  }

  __device__ void store(int64_t row, bool empty, const Sums& sums) const {
    Epilogue<T, N>(p, blockIdx.z, vector() * N).store(row, empty ? Sums::zero() : sums);
  }

  // The whole block multiplies a range of entries, and its first `across` threads get the result.
  __device__ Sums multiply_together(Span entries) {
    Sums sums = multiply_entries<T, N, Op>(p, a, entries, fresh_thread_index() >> shape.log_across,
                                           kThreads >> shape.log_across, vector() * N);
    sums.combine_block(across(), shared.exchange);
    return sums;
  }

  __device__ void take_row_together(int64_t row) {
    const Span span = a.span(row);
    if (span.length() > shape.chunk) return;
    const Sums sums = multiply_together(span);
    if (threadIdx.x < across()) store(row, span.length() == 0, sums);
  }

  __device__ void take_row_as_warp(int64_t row) {
    const int lane = fresh_thread_index() % kWarp;
    Sums sums = multiply_entries<T, N, Op>(p, a, a.span(row), lane >> shape.log_across,
                                           kWarp >> shape.log_across, vector() * N);
    sums.combine_team(across(), kWarp);
    if (lane < across()) store(row, false, sums);
  }

  // The row of a thread's team in block `index`. A block's rows may come in runs from all over the
  // matrix, so that a cluster of long ones is shared.
  __device__ int64_t row_of(int64_t index, int thread) const {
    const int team = thread >> shape.log_team;
    const int64_t run = (team >> shape.log_run) * shape.row_blocks + index;
    return (run << shape.log_run) + (team & ((1 << shape.log_run) - 1));
  }

  __device__ void take_rows(int64_t index) {
    const int team = 1 << shape.log_team;
    const int along = team >> shape.log_across;
    const int member = threadIdx.x & (team - 1);
    const int64_t row = row_of(index, threadIdx.x);
    const Span span = row < p.rows ? a.span(row) : Span{};
    const bool leads = member == 0;
    const bool for_team = span.length() <= shape.team_limit;
    const bool for_warp = leads && !for_team && span.length() <= shape.warp_limit;
    const bool defers = leads && !for_team && !for_warp && span.length() <= shape.chunk;
    const bool stores = row < p.rows && for_team && member < across();
    const bool empty = span.length() == 0;

    Sums sums = multiply_entries<T, N, Op>(p, a, for_team ? span : Span{},
                                           member >> shape.log_across, along, vector() * N);
    sums.combine_team(across(), team);
    if (stores) store(row_of(index, fresh_thread_index()), empty, sums);

#pragma unroll 1
    for (unsigned left = __ballot_sync(kAllLanes, for_warp); left != 0; left &= left - 1) {
      const int leader = (fresh_thread_index() & -kWarp) + __ffs(left) - 1;
      take_row_as_warp(row_of(index, leader));
    }

    const unsigned deferred = __ballot_sync(kAllLanes, defers);
    if (threadIdx.x % kWarp == 0) shared.deferred[threadIdx.x / kWarp] = deferred;
    if (!__syncthreads_or(defers)) return;
#pragma unroll 1
    for (int warp = 0; warp < kThreads / kWarp; ++warp) {
      for (unsigned left = shared.deferred[warp]; left != 0; left &= left - 1) {
        take_row_together(row_of(index, warp * kWarp + __ffs(left) - 1));
      }
    }
  }

  // Multiplies this block's chunk of the rows that are longer than a chunk. Such a row holds the
  // first or the last entry of every chunk that it touches.
  __device__ void take_chunk(const Partials& partials) {
    const int64_t chunk = blockIdx.x;
    const Span entries{chunk * shape.chunk, min((chunk + 1) * shape.chunk, p.nnz)};
    const int warp = threadIdx.x / kWarp;
    if (warp < 2) {
      const Span found = a.rows_around(warp == 0 ? entries.begin : entries.end - 1, 1);
      if (threadIdx.x % kWarp == 0) shared.end_rows[warp] = found.begin;
    }
    __syncthreads();
#pragma unroll 1
    for (int is_tail = 0; is_tail < 2; ++is_tail) {
      const Span row = a.span(shared.end_rows[is_tail]);
      const bool shares = row.length() > shape.chunk && (row.end > entries.end) == is_tail;
      if (!is_tail && threadIdx.x == 0 && blockIdx.y == 0) {
        partials.split_rows[blockIdx.z * partials.chunks + chunk] =
            shares ? SplitRow{shared.end_rows[0], row.begin} : SplitRow{-1, 0};
      }
      if (!shares) continue;
      const Sums sums =
          multiply_together({max(row.begin, entries.begin), min(row.end, entries.end)});
      if (threadIdx.x >= across() || vector() >= partials.vectors) continue;
      (is_tail ? partials.tail<Sums>(blockIdx.z, chunk)
               : partials.head<Sums>(blockIdx.z, chunk))[vector()] = sums;
    }
  }
};

template <typename T, int N, typename Op>
__global__ void __launch_bounds__(kThreads, 4)
    rows_kernel(const __grid_constant__ Problem p, const __grid_constant__ Shape shape,
                const Partials partials, const __grid_constant__ Warming warming) {
  __shared__ typename Block<T, N, Op>::Shared shared;
  await_previous_kernel();
  admit_next_kernel();
  Block<T, N, Op> block{p, shape, shared, Matrix<T>(p, blockIdx.z)};
  const int64_t index = blockIdx.x - partials.chunks;
  if (index < 0) {
    block.take_chunk(partials);
  } else if (1 << shape.log_team == kThreads) {
    if (threadIdx.x == kThreads - 1 && blockIdx.y == 0) warming.start(index);
    block.take_row_together(index);
  } else {
    block.take_rows(index);
  }
  block.a.report();
}

}  // namespace

void launch_rows(const Problem& p, const Choice& choice, const Partials& partials,
                 cudaStream_t stream) {
  const int team = choice.across * choice.along;
  const int64_t chunk = partials.chunks > 0 ? choice.chunk : INT64_MAX;
  const int64_t team_limit =
      std::max<int64_t>(choice.along * kInFlight * kTeamRounds, 2 * p.nnz / p.rows);
  const int64_t warp_limit = kWarp / choice.across * kInFlight * kWarpRounds;
  const Shape shape{__builtin_ctz(choice.across),
                    __builtin_ctz(team),
                    __builtin_ctz(choice.run),
                    ceil_div(p.rows, kThreads / team),
                    chunk,
                    std::min(team_limit, chunk),
                    std::min(warp_limit, chunk)};
  const dim3 grid(partials.chunks + shape.row_blocks, ceil_div(partials.vectors, choice.across),
                  p.batch);
  dispatch_total(p.dtype, choice.vector, p.reduce,
                 [&]<typename T, int N, typename Op>(Type<Total<T, N, Op>>) {
                   launch("the row kernel", rows_kernel<T, N, Op>, {grid, kThreads}, stream, p,
                          shape, partials, warming_of(p, shape.row_blocks, kMostWarmedInPassing));
                 });
}

}  // namespace spmm::csr
