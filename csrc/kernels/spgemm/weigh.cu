// Finds each row's number of products and range of columns, and lists it for a team of that size.
//
// A block takes adjacent rows. Its threads stride over their entries, whatever the rows' lengths,
// and the lanes of a row combine by shuffles. Bound by a chain of four dependent loads. Needs the
// findings of survey.cu, and an `a` with at least one row.
#include "kernels/spgemm/enlist.cuh"
#include "kernels/spgemm/walk.cuh"

namespace spmm::spgemm {
namespace {

constexpr int kThreads = 1024;

struct Weight {
  uint32_t products = 0;
  uint32_t least = UINT32_MAX;
  uint32_t most = 0;
};

struct Rows {
  int64_t starts[kThreads + 1];
  unsigned long long products[kThreads];
  uint32_t least[kThreads];
  uint32_t most[kThreads];
};

__device__ Weight weigh_entry(const Job& job, int64_t entry, bool with_range) {
  const auto source = Source<void>::of_entry(job.p, entry);
  const uint32_t products = source.end - source.begin;
  if (products == 0) return {};
  if (!with_range) return {products, 0, static_cast<uint32_t>(job.p.b.columns - 1)};
  return {products, job.b_columns[source.begin], job.b_columns[source.end - 1]};
}

__device__ void weigh_entries(const Job& job, Rows& rows, int count, bool with_range) {
  const int lane = lane_index();
  const int64_t end = rows.starts[count];
  for (int64_t first = rows.starts[0] + threadIdx.x - lane; first < end; first += kThreads) {
    const int64_t entry = min(first + lane, end - 1);
    Weight weight = first + lane < end ? weigh_entry(job, entry, with_range) : Weight{};
    int row = 0;
    for (int step = 1 << (31 - __clz(count)); step > 0; step /= 2) {
      if (row + step < count && rows.starts[row + step] <= entry) row += step;
    }
    const int lanes_before = lane - static_cast<int>(max(rows.starts[row] - first, int64_t{0}));
#pragma unroll
    for (int step = 1; step < kWarp; step *= 2) {
      const Weight other{__shfl_up_sync(kAllLanes, weight.products, step),
                         __shfl_up_sync(kAllLanes, weight.least, step),
                         __shfl_up_sync(kAllLanes, weight.most, step)};
      if (step > lanes_before) continue;
      weight = {saturated(uint64_t{weight.products} + other.products),
                min(weight.least, other.least), max(weight.most, other.most)};
    }
    const bool ends_row = first + lane + 1 == min(rows.starts[row + 1], first + kWarp);
    if (ends_row && weight.products != 0) {
      atomicAdd(&rows.products[row], weight.products);
      atomicMin(&rows.least[row], weight.least);
      atomicMax(&rows.most[row], weight.most);
    }
  }
}

// Cuts a row into pieces. It refuses, and gives false, once there are so many pieces that the
// blocks have enough to do. Which rows are refused varies from run to run; so there is always room
// for long rows, whose rounding depends on the cut.
__device__ bool cut_into(const Job& job, uint32_t pieces, uint32_t row, uint32_t first_column,
                         const Row& size) {
  uint32_t first = size.entries >= kLongEntries ? atomicAdd(&job.state->pieces, pieces) : 0;
  while (size.entries < kLongEntries) {
    if (first + pieces > (pieces < 16 ? kCommonPieces / 2 : kCommonPieces)) return false;
    const uint32_t seen = atomicCAS(&job.state->pieces, first, first + pieces);
    if (seen == first) break;
    first = seen;
  }
  const uint32_t outputs = max(size.outputs / pieces * 2, min(size.outputs, 4096));
  for (uint32_t i = 0; i < pieces; ++i) {
    const auto from = static_cast<uint32_t>(uint64_t{size.span} * i / pieces);
    const auto to = static_cast<uint32_t>(uint64_t{size.span} * (i + 1) / pieces);
    job.pieces[first + i] = {row, first_column + from, to - from, i, outputs};
  }
  return true;
}

// Notes the row's sizes, and gives the level of its team, or kNoLevel. With a pattern, the range is
// that of the columns that are wanted.
__device__ int note_row(const Job& job, uint32_t row, int64_t first_entry, int64_t entries,
                        Weight weight) {
  const Problem& p = job.p;
  uint32_t wanted = 0;
  if (p.has_pattern()) {
    const int64_t begin = index_at(p.pattern.crow, row);
    const int64_t end = index_at(p.pattern.crow, row + int64_t{1});
    wanted = saturated(end - begin);
    if (wanted == 0) {
      weight = {};
    } else if (job.state->findings[2].order() != Order::kUnsorted) {
      weight.least = static_cast<uint32_t>(index_at(p.pattern.col, begin));
      weight.most = static_cast<uint32_t>(index_at(p.pattern.col, end - 1));
    }
  }
  const uint32_t span = weight.products == 0 ? 0 : weight.most - weight.least + 1;
  const Row size{saturated(entries), weight.products, span,
                 p.has_pattern() ? wanted : min(weight.products, span)};

  const Order b_order = job.state->findings[1].order();
  const bool for_team = choose_worker(size, job.limits) == Worker::kTeam;
  const uint32_t pieces = choose_pieces(size, b_order != Order::kUnsorted, job.limits);
  const bool in_pieces = for_team && pieces > 1 && cut_into(job, pieces, row, weight.least, size);
  if (entries != 0) job.note(row, first_entry) = {weight.least, span, in_pieces, size.products};

  const bool counted = !p.has_pattern() && !in_pieces && Job::count_is_known(size, b_order);
  if (!p.has_pattern()) job.offsets[row] = counted ? size.outputs : 0;
  if (!for_team || in_pieces || counted) return kNoLevel;
  const int value_bytes = p.has_pattern() ? (p.dtype == DType::kFloat64 ? 8 : 4) : 0;
  return choose_level(size, b_order, value_bytes, job.limits);
}

__global__ __launch_bounds__(kThreads, 2) void weigh_kernel(const __grid_constant__ Job job,
                                                            int block_rows) {
  __shared__ Rows rows;
  await_previous_kernel();
  admit_next_kernel();
  if (job.is_stopped()) return;
  const int64_t first_row = int64_t{blockIdx.x} * block_rows;
  const int count = static_cast<int>(min(int64_t{block_rows}, job.p.a.rows - first_row));
  const int own = static_cast<int>(threadIdx.x);
  if (own == 0) rows.starts[0] = index_at(job.p.a.crow, first_row);
  if (own < count) {
    rows.starts[own + 1] = index_at(job.p.a.crow, first_row + own + 1);
    rows.products[own] = 0;
    rows.least[own] = UINT32_MAX;
    rows.most[own] = 0;
  }
  const bool with_range = !job.p.has_pattern() && job.state->findings[1].falls == 0;
  __syncthreads();
  weigh_entries(job, rows, count, with_range);
  __syncthreads();

  const auto row = static_cast<uint32_t>(first_row + own);
  int level = kNoLevel;
  if (own < count) {
    level = note_row(job, row, rows.starts[own], rows.starts[own + 1] - rows.starts[own],
                     {saturated(rows.products[own]), rows.least[own], rows.most[own]});
  }
  enlist(job, job.p.has_pattern() ? Phase::kPattern : Phase::kCount, level, row);
}

}  // namespace

void launch_weigh(const Job& job, cudaStream_t stream) {
  const Matrix& a = job.p.a;
  // A block takes enough rows for about two entries a thread (an estimate), and at least 4.
  const int64_t wanted = 2 * kThreads * a.rows / (a.nnz + 1);
  const int block_rows = static_cast<int>(wanted < 4 ? 4 : wanted > kThreads ? kThreads : wanted);
  const dim3 grid(static_cast<unsigned>(ceil_div(a.rows, block_rows)));
  launch("spgemm's weighing of rows", weigh_kernel, {grid, kThreads}, stream, job, block_rows);
}

}  // namespace spmm::spgemm
