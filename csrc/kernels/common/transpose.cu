// Transposes contiguous matrices of any size and alignment.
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

template <typename From, typename T>
__global__ void __launch_bounds__(kThreads)
    transpose_kernel(const Transposition job, unsigned across, unsigned down) {
  __shared__ From square[kSide][kSide + (sizeof(From) < 4 ? 4 / sizeof(From) : 1)];
  const int64_t rows = job.rows, width = job.width;
  const int64_t matrix = blockIdx.x / across / down * rows * width;
  const auto* source = static_cast<const From*>(job.source) + matrix;
  auto* target = static_cast<T*>(job.target) + matrix;
  const int64_t top = int64_t{blockIdx.x / across % down} * kSide;
  const int64_t left = int64_t{blockIdx.x % across} * kSide;
  const int place = threadIdx.x % kSide;
  const int first = threadIdx.x / kSide;
  await_previous_kernel();
  admit_next_kernel();
#pragma unroll
  for (int i = 0; i < kSide; i += kStep) {
    const int64_t row = top + first + i;
    const bool is_inside = row < rows && left + place < width;
    square[first + i][place] = is_inside ? source[row * width + left + place] : From{0};
  }
  __syncthreads();
#pragma unroll
  for (int i = 0; i < kSide; i += kStep) {
    const int64_t column = left + first + i;
    if (column >= width || top + place >= rows) continue;
    if constexpr (std::is_same_v<From, T>) {
      target[column * rows + top + place] = square[place][first + i];
    } else {
      target[column * rows + top + place] = narrow<T>(square[place][first + i]);
    }
  }
}

}  // namespace

void transpose(const Transposition& job, cudaStream_t stream) {
  const auto across = static_cast<unsigned>(ceil_div(job.width, kSide));
  const auto down = static_cast<unsigned>(ceil_div(job.rows, kSide));
  dispatch_dtype(job.dtype, [&]<typename T>(Type<T>) {
    using Bits = std::conditional_t<sizeof(T) == 8, uint64_t, Word<sizeof(T)>>;
    const auto kernel =
        job.is_from_bytes ? transpose_kernel<uint8_t, T> : transpose_kernel<Bits, Bits>;
    launch("transposing", kernel, {dim3(job.batch * across * down), kThreads}, stream, job, across,
           down);
  });
}

}  // namespace spmm
