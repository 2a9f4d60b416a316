// Cuts the huge rows of a into parts. A thread takes a row and a cut, and finds where each comes in
// the merged list of both. Bound by the latency of its search.
#include "kernels/common/launch.cuh"
#include "kernels/common/numeric.cuh"
#include "kernels/spgemm/run.h"

namespace spmm::spgemm {
namespace {

constexpr int kThreads = 256;

__global__ __launch_bounds__(kThreads) void cut_kernel(const __grid_constant__ Problem p,
                                                       const Cut cut) {
  await_previous_kernel();
  const Matrix& a = p.a;
  const int64_t i = int64_t{blockIdx.x} * kThreads + threadIdx.x;
  if (i <= a.rows) {
    const int64_t start = index_at(a.crow, i);
    const int64_t first_part = i + (start - 1) / kLongEntries;
    cut.sums_crow[i] = first_part;
    cut.parts_crow[first_part] = start;
  }
  if (const int64_t place = (i + 1) * kLongEntries; place < a.nnz) {
    // A cut that falls in a short row moves to that row's end, and so makes an empty part.
    const int64_t next_row = first_at_least(a.crow, 0, a.rows, place + 1);
    const int64_t end = index_at(a.crow, next_row);
    cut.parts_crow[i + next_row] = end - index_at(a.crow, next_row - 1) > kHugeRow ? place : end;
  }
  if (i >= cut.parts) return;
  cut.sums_col[i] = i;
  if (p.dtype == DType::kFloat64) {
    static_cast<double*>(cut.sums_values)[i] = 1;
  } else {
    static_cast<float*>(cut.sums_values)[i] = 1;
  }
}

}  // namespace

void cut_rows(const Problem& problem, const Cut& cut, cudaStream_t stream) {
  const dim3 grid(static_cast<unsigned>(ceil_div(cut.parts + 1, kThreads)));
  launch("cutting spgemm's huge rows", cut_kernel, {grid, kThreads}, stream, problem, cut);
}

}  // namespace spmm::spgemm
