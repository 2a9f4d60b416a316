// A thread adds up the slices of four adjacent results. Bound by latency, and then by L2.
#include <utility>

#include "kernels/common/launch.cuh"
#include "kernels/prepared/slices.cuh"
#include "kernels/prepared/wide.h"

namespace spmm::prepared {
namespace {

constexpr int kThreads = 256;

template <typename T>
__global__ void __launch_bounds__(kThreads)
    add_slices_kernel(const __grid_constant__ Results results) {
  await_previous_kernel();
  admit_next_kernel();
  results.add_up<T>(blockIdx.x * kThreads + threadIdx.x);
}

csr::Problem flipped(csr::Problem p) {
  std::swap(p.rows, p.width);
  std::swap(p.out_row_stride, p.out_col_stride);
  std::swap(p.input.row_stride, p.input.col_stride);
  if (p.rows == 1) p.out_row_stride = p.input.row_stride = 0;
  return p;
}

}  // namespace

Results::Results(const csr::Problem& problem, int slices, const Launch& launch)
    : flipped_(flipped(problem)),
      is_light_(csr::has_light_epilogue(flipped_, 4)),
      slices_(slices),
      pitch_(round_up(problem.rows, 4)),
      sums_(slices == 1 ? nullptr
                        : static_cast<float*>(launch.allocate(slice_bytes(problem, slices)))) {}

void Results::add_slices(const Launch& on) const {
  if (slices_ == 1) return;
  dispatch_half(flipped_.dtype, [&]<typename T>(Type<T>) {
    launch("adding up slices", add_slices_kernel<T>,
           {dim3(ceil_div(flipped_.rows * pitch_ / 4, kThreads)), kThreads}, on.stream, *this);
  });
}

}  // namespace spmm::prepared
