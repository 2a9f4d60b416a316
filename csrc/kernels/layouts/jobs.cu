// Runs the jobs of jobs.h and edges.h, with a thread for each task.
#include "kernels/common/assertion.cuh"
#include "kernels/common/launch.cuh"
#include "kernels/layouts/edges.h"
#include "kernels/layouts/run.h"

namespace spmm::layouts {
namespace {

constexpr int kThreads = 256;

template <typename Job>
__global__ void __launch_bounds__(kThreads)
    job_kernel(const __grid_constant__ Job job, int64_t first_item) {
  await_previous_kernel();
  admit_next_kernel();
  const int64_t task = int64_t{blockIdx.x} * kThreads + threadIdx.x;
  if (task >= job.tasks()) return;
  if (const Fault fault = job.run(first_item + blockIdx.y, task)) {
    __assert_fail(fault, "torch_spmm.validate(a) names a bad index", 0, caller_of<Job>());
  }
}

}  // namespace

template <typename Job>
void launch_job(const Job& job, int64_t items, cudaStream_t stream) {
  for (int64_t first = 0; first < items; first += kMaxGridYZ) {
    const dim3 grid(ceil_div(job.tasks(), kThreads), std::min(items - first, kMaxGridYZ));
    launch("converting a sparse layout", job_kernel<Job>, {grid, kThreads}, stream, job, first);
  }
}

template void launch_job(const RowPointers&, int64_t, cudaStream_t);
template void launch_job(const EntryRows&, int64_t, cudaStream_t);
template void launch_job(const BlocksAsCsr&, int64_t, cudaStream_t);
template void launch_job(const TransposedValues&, int64_t, cudaStream_t);
template void launch_job(const ListEdges&, int64_t, cudaStream_t);
template void launch_job(const CompressEdges&, int64_t, cudaStream_t);
template void launch_job(const WeighEntries&, int64_t, cudaStream_t);
template void launch_job(const ScaleByDegree&, int64_t, cudaStream_t);

}  // namespace spmm::layouts
