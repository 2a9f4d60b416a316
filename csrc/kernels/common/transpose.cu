// Transposes a contiguous matrix of any size and alignment.
//
// A block passes a square through shared memory, so that its warps read and write runs of
// neighbouring elements. Bound by device memory. There must be under 2^31 squares.
#include "kernels/common/launch.cuh"
#include "kernels/common/numeric.cuh"
#include "kernels/common/transpose.h"

namespace spmm {
namespace {

constexpr int kThreads = 256;
constexpr int kSide = 64;
constexpr int kStep = kThreads / kSide;

template <typename T>
__global__ void __launch_bounds__(kThreads)
    transpose_kernel(const T* source, int64_t rows, int64_t width, unsigned across, T* target) {
  __shared__ T square[kSide][kSide + (sizeof(T) == 2 ? 2 : 1)];
  const int64_t top = int64_t{blockIdx.x / across} * kSide;
  const int64_t left = int64_t{blockIdx.x % across} * kSide;
  const int place = threadIdx.x % kSide;
  const int first = threadIdx.x / kSide;
  await_previous_kernel();
  admit_next_kernel();
#pragma unroll
  for (int i = 0; i < kSide; i += kStep) {
    const int64_t row = top + first + i;
    const bool is_inside = row < rows && left + place < width;
    square[first + i][place] = is_inside ? source[row * width + left + place] : T{0};
  }
  __syncthreads();
#pragma unroll
  for (int i = 0; i < kSide; i += kStep) {
    const int64_t column = left + first + i;
    if (column < width && top + place < rows) {
      target[column * rows + top + place] = square[place][first + i];
    }
  }
}

}  // namespace

void transpose(const void* source, DType dtype, int64_t rows, int64_t width, void* target,
               cudaStream_t stream) {
  const int64_t across = ceil_div(width, kSide);
  dispatch_dtype(dtype, [&]<typename T>(Type<T>) {
    using Bits = std::conditional_t<sizeof(T) == 8, uint64_t, Word<sizeof(T)>>;
    launch("transposing", transpose_kernel<Bits>, {dim3(across * ceil_div(rows, kSide)), kThreads},
           stream, static_cast<const Bits*>(source), rows, width, static_cast<unsigned>(across),
           static_cast<Bits*>(target));
  });
}

}  // namespace spmm
