// Checks the index arrays of up to three matrices, and finds out whether their rows are sorted.
// Later kernels trust the arrays, and do nothing if a fault was noted here.
//
// Threads stride over entries and over rows, so no row's length matters: the falls within rows are
// those between any two neighbours, less those where a row starts. Bound by memory bandwidth.
#include <algorithm>

#include "kernels/common/assertion.cuh"
#include "kernels/spgemm/job.cuh"
#include "kernels/spgemm/last_block.cuh"

namespace spmm::spgemm {
namespace {

// The launch shape, with up to 4 blocks a multiprocessor for each matrix, is an estimate.
constexpr int kThreads = 512;
constexpr int kUnroll = 4;

struct Tally {
  long long falls = 0;
  long long ties = 0;
  int faults = 0;

  __device__ void compare(int64_t previous, int64_t column, int sign) {
    falls += column < previous ? sign : 0;
    ties += column == previous ? sign : 0;
  }
};

template <typename Index>
__device__ void check_columns(const Matrix& m, uint32_t* narrowed, Tally& tally) {
  const auto* col = static_cast<const Index*>(m.col.data);
  for (int64_t first = int64_t{blockIdx.x} * kThreads * kUnroll + threadIdx.x; first < m.nnz;
       first += int64_t{gridDim.x} * kThreads * kUnroll) {
    Index column[kUnroll];
    Index previous[kUnroll];
#pragma unroll
    for (int u = 0; u < kUnroll; ++u) {
      const int64_t i = first + u * kThreads;
      column[u] = i < m.nnz ? col[i] : 0;
      previous[u] = i < m.nnz && i > 0 ? col[i - 1] : -1;
    }
#pragma unroll
    for (int u = 0; u < kUnroll; ++u) {
      const int64_t i = first + u * kThreads;
      if (i >= m.nnz) break;
      if (column[u] < 0 || column[u] >= m.columns) tally.faults |= kStrayColumn;
      tally.compare(previous[u], column[u], 1);
      if (narrowed) narrowed[i] = static_cast<uint32_t>(column[u]);
    }
  }
}

__device__ void check_rows(const Matrix& m, Findings& findings, Tally& tally) {
  const int64_t first = int64_t{blockIdx.x} * kThreads + threadIdx.x;
  if (first == 0) {
    if (index_at(m.crow, 0) != 0) tally.faults |= kFirstPointer;
    if (index_at(m.crow, m.rows) != m.nnz) tally.faults |= kLastPointer;
  }
  for (int64_t row = first; row < m.rows; row += int64_t{gridDim.x} * kThreads) {
    const int64_t begin = index_at(m.crow, row);
    const int64_t end = index_at(m.crow, row + 1);
    if (begin < 0 || end < begin || end > m.nnz) {
      tally.faults |= kPointerOrder;
      continue;
    }
    if (begin > 0 && begin < end) {
      tally.compare(index_at(m.col, begin - 1), index_at(m.col, begin), -1);
    }
    if (end - begin > kHugeRow) atomicMax(&findings.longest, end - begin);
  }
}

__device__ void add_over_block(long long value, unsigned long long* total) {
  __shared__ long long of_warp[kThreads / kWarp];
  for (int step = 1; step < kWarp; step *= 2) value += __shfl_xor_sync(kAllLanes, value, step);
  if (threadIdx.x % kWarp == 0) of_warp[threadIdx.x / kWarp] = value;
  __syncthreads();
  if (threadIdx.x == 0) {
    for (int warp = 1; warp < kThreads / kWarp; ++warp) value += of_warp[warp];
    if (value != 0) atomicAdd(total, static_cast<unsigned long long>(value));
  }
  __syncthreads();
}

__global__ __launch_bounds__(kThreads) void survey_kernel(const __grid_constant__ Job job,
                                                          OnFault on_fault, Report* report) {
  await_previous_kernel();
  admit_next_kernel();
  const int which = static_cast<int>(blockIdx.y);
  const Matrix& m = which == 0 ? job.p.a : which == 1 ? job.p.b : job.p.pattern;
  Findings& findings = job.state->findings[which];
  Tally tally;
  check_rows(m, findings, tally);
  if (m.col.is_int64) {
    check_columns<int64_t>(m, which == 1 ? job.narrowed : nullptr, tally);
  } else {
    check_columns<int32_t>(m, nullptr, tally);
  }
  if (tally.faults != 0) {
    atomicOr(&job.state->faulty, 1);
    if (on_fault == OnFault::kAssert) {
      fail_on_indices(tally.faults,
                      which == 0   ? "torch_spmm.validate(a) names the row"
                      : which == 1 ? "torch_spmm.validate(b) names the row"
                                   : "torch_spmm.validate(pattern) names the row",
                      "spmm::spgemm_values");
    }
  }
  add_over_block(tally.falls, &findings.falls);
  add_over_block(tally.ties, &findings.ties);
  if (report && is_last_block(&job.state->blocks_done) && threadIdx.x == 0) {
    job.state->write(report, 0);
  }
}

}  // namespace

void launch_survey(const Job& job, OnFault on_fault, Report* report, const Gpu& gpu,
                   cudaStream_t stream) {
  const Problem& p = job.p;
  const int64_t threads = std::max({p.a.rows, p.b.rows, p.pattern.rows, int64_t{1},
                                    std::max({p.a.nnz, p.b.nnz, p.pattern.nnz}) / kUnroll});
  const int64_t blocks = std::min<int64_t>(ceil_div(threads, kThreads), 4 * gpu.multiprocessors);
  const dim3 grid(static_cast<unsigned>(blocks), p.has_pattern() ? 3 : 2);
  launch("spgemm's survey", survey_kernel, {grid, kThreads}, stream, job, on_fault, report);
}

}  // namespace spmm::spgemm
