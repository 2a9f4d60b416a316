// Copies a strided or misaligned dense operand into aligned rows.
//
// A thread assembles one 16-byte vector. A warp takes 8 rows by 4 vectors (more rows when the
// matrix is narrower), so that it reads and writes whole sectors whether the source is row- or
// column-major, with no pass through shared memory. Bound by device memory. The source may have any
// strides; the target must be 16-byte aligned.
#include <algorithm>

#include "kernels/common/launch.cuh"
#include "kernels/common/numeric.cuh"
#include "kernels/common/repack.h"

namespace spmm {
namespace {

// The launch shape is an estimate.
constexpr int kThreads = 256;
constexpr int kVectorsPerThread = 2;

template <typename T>
__global__ void __launch_bounds__(kThreads)
    repack_kernel(Dense source, int64_t batch, int64_t rows, int64_t width, int64_t pitch,
                  int across, bool interleaves, Pack<T, kVector<T>>* target) {
  constexpr int V = kVector<T>;
  await_previous_kernel();
  const int64_t vectors = ceil_div(width, V);
  const int64_t row = int64_t{blockIdx.x} * (kThreads / across) + threadIdx.x / across;
  if (row >= rows) return;

  for (int64_t item = blockIdx.z; item < batch; item += gridDim.z) {
    const T* from =
        static_cast<const T*>(source.data) + item * source.batch_stride + row * source.row_stride;
    const int span = across * kVectorsPerThread;
    for (int64_t first = int64_t{blockIdx.y} * span + threadIdx.x % across; first < vectors;
         first += int64_t{gridDim.y} * span) {
      Pack<T, V> packs[kVectorsPerThread];
#pragma unroll
      for (int j = 0; j < kVectorsPerThread; ++j) {
        const int64_t vector = first + j * across;
        const VectorColumns own =
            interleaves ? interleaved_columns(vector, V, width) : VectorColumns{vector * V, 1};
#pragma unroll
        for (int i = 0; i < V; ++i) {
          const int64_t column = own.first + i * own.step;
          packs[j].at[i] = column < width ? from[column * source.col_stride] : T{0};
        }
      }
#pragma unroll
      for (int j = 0; j < kVectorsPerThread; ++j) {
        const int64_t vector = first + j * across;
        if (vector < vectors) target[(item * rows + row) * (pitch / V) + vector] = packs[j];
      }
    }
  }
}

}  // namespace

Dense repack(const Dense& source, DType dtype, int64_t batch, int64_t rows, int64_t width,
             void* target, cudaStream_t stream, bool interleaves) {
  const int64_t vectors = ceil_div(width, vector_elements(dtype));
  const int64_t pitch = repacked_pitch(width, dtype);
  const int across =
      power_of_two_up_to(vectors, interleaves && source.col_stride == 1 ? kInterleavedVectors : 4);
  const dim3 grid(ceil_div(rows, kThreads / across),
                  std::min(ceil_div(vectors, across * kVectorsPerThread), kMaxGridYZ),
                  std::min(batch, kMaxGridYZ));
  dispatch_dtype(dtype, [&]<typename T>(Type<T>) {
    using Bits = std::conditional_t<sizeof(T) == 8, uint64_t, Word<sizeof(T)>>;
    launch("repack", repack_kernel<Bits>, {grid, kThreads}, stream, source, batch, rows, width,
           pitch, across, interleaves, static_cast<Pack<Bits, kVector<T>>*>(target));
  });
  return {target, batch > 1 ? rows * pitch : 0, pitch, 1};
}

}  // namespace spmm
