// Turns the rows' counts into offsets, lists the rows again now that their sizes are known, and
// tells the host the total. A block adds up a section of rows, a thread for each, and the last
// block to finish adds up the sections. It does little for each row, so expect latency to bound it.
// Needs the counts of count.cu.
#include <cub/block/block_scan.cuh>

#include "kernels/spgemm/enlist.cuh"
#include "kernels/spgemm/last_block.cuh"

namespace spmm::spgemm {
namespace {

using Scan = cub::BlockScan<int64_t, kSectionRows, cub::BLOCK_SCAN_WARP_SCANS>;

__device__ int level_of(const Job& job, uint32_t row, int64_t outputs, int value_bytes) {
  Task task = job.task<Phase::kCount>(row);
  task.size.outputs = static_cast<uint32_t>(outputs);
  if (choose_worker(task.size, job.limits) != Worker::kTeam) return kNoLevel;
  if (job.note(row, task.first_entry).in_pieces) return kNoLevel;
  return choose_level(task.size, job.state->findings[1].order(), value_bytes, job.limits);
}

__global__ __launch_bounds__(kSectionRows, 2) void offsets_kernel(const __grid_constant__ Job job,
                                                                  int value_bytes, Report* report) {
  __shared__ Scan::TempStorage exchange;
  await_previous_kernel();
  if (job.is_stopped()) {
    if (blockIdx.x == 0 && threadIdx.x == 0) job.state->write(report, 0);
    return;
  }
  const int64_t row = int64_t{blockIdx.x} * kSectionRows + threadIdx.x;
  const bool exists = row < job.p.a.rows;
  const int64_t outputs = exists ? job.offsets[row] : 0;
  const int level = exists ? level_of(job, row, outputs, value_bytes) : kNoLevel;
  int64_t through = 0;
  Scan(exchange).InclusiveSum(outputs, through);
  if (exists) job.offsets[row] = through;
  if (threadIdx.x == kSectionRows - 1) job.section_offsets[blockIdx.x] = through;
  enlist(job, Phase::kFill, level, static_cast<uint32_t>(row));
  if (!is_last_block(&job.state->blocks_done)) return;

  int64_t total = 0;
  for (int64_t first = 0; first < gridDim.x; first += kSectionRows) {
    const int64_t section = first + threadIdx.x;
    int64_t before = section < gridDim.x ? load_once<int64_t>(job.section_offsets + section) : 0;
    int64_t sum = 0;
    Scan(exchange).ExclusiveSum(before, before, sum);
    if (section < gridDim.x) job.section_offsets[section] = total + before;
    total += sum;
    __syncthreads();
  }
  if (threadIdx.x == 0) job.state->write(report, total);
}

}  // namespace

void launch_offsets(const Job& job, Report* report, cudaStream_t stream) {
  const dim3 grid(static_cast<unsigned>(ceil_div(job.p.a.rows, kSectionRows)));
  launch("spgemm's row offsets", offsets_kernel, {grid, kSectionRows}, stream, job,
         accumulator_bytes(job.p.dtype), report);
}

}  // namespace spmm::spgemm
