// The BSR kernel: half precision on the tensor cores, multiplying only the stored blocks.
//
// A thread block takes a strip of 16, 32 or 64 rows within one row of blocks, and a panel of 128
// columns of b, of which each of its four warps has 32. It walks that row's blocks in slices of 16
// columns. A step copies two slices, and the rows of b that they meet, into a ring of stages in
// shared memory; a slice past the end is zeros on both sides. The sums leave through shared memory,
// so that the CSR kernels' epilogue stores them in whole lines.
//
// Bound by L2, from which each strip reads its own rows of b. Needs sm_80, and what bsr.h states.
#include "kernels/common/async_copy.cuh"
#include "kernels/common/launch.cuh"
#include "kernels/common/mma.cuh"
#include "kernels/csr/epilogue.cuh"
#include "kernels/layouts/run.h"

namespace spmm::layouts {
namespace {

#if __CUDA_ARCH__ >= 800
constexpr bool kHasInstructions = true;
#else
constexpr bool kHasInstructions = false;  // the kernel is then compiled to a trap alone
#endif

constexpr int kThreads = 128;
constexpr int kStages = 4;  // with kStepSlices, what 48 KiB hold for the tallest strip
constexpr int kStepSlices = 2;
constexpr int kHalves = 8;  // in a vector
constexpr int kPanelVectors = kPanelColumns / kHalves;
constexpr int kLinesAtOnce = kThreads / kPanelVectors;  // of a panel, with a vector for each thread
constexpr int kWarpColumns = kPanelColumns / (kThreads / kWarp);
constexpr int kSumPitch = kPanelColumns + 8;  // floats; the padding spreads rows over the banks

// Where a vector lies in a slice of the strip, and in 16 rows of the panel. Both are permuted, so
// that the eight lines of a matrix load fall into different banks.
__device__ int place_in_strip(int line, int vector) {
  return (2 * line + (vector ^ (line >> 2 & 1))) * kVectorBytes;
}

__device__ int place_in_panel(int line, int vector) {
  return (kPanelVectors * line + (vector ^ (line & 7))) * kVectorBytes;
}

template <typename T, int kRows>
class Strip {
 public:
  static constexpr int kPanelBytes = kSlice * kPanelColumns * sizeof(T);
  static constexpr int kSliceBytes = kPanelBytes + kRows * kSlice * sizeof(T);
  static constexpr int kSharedBytes = kStages * kStepSlices * kSliceBytes;
  static_assert(kRows * kSumPitch * sizeof(float) <= kSharedBytes && 2 * kRows <= kThreads);

  __device__ Strip(const csr::Problem& p, const Bsr& a, uint32_t shared)
      : p_(p), a_(a), shared_(shared) {}

  __device__ void run() {
    const int height = static_cast<int>(a_.height);
    const int block_row = first_row() / height;
    first_line_ = first_row() - block_row * height;
    fault_ = a_.blocks.check(0, block_row);
    if (fault_ == nullptr) {
      first_block_ = a_.blocks.at(0, block_row);
      slices_ = static_cast<int>(a_.blocks.at(0, block_row + 1) - first_block_) * block_slices();
    }

    const int steps = (slices_ + kStepSlices - 1) / kStepSlices;
#pragma unroll 1
    for (int step = 0; step < kStages - 1; ++step) {
      if (step < steps) fetch(step);
      commit_copies();
    }
#pragma unroll 1
    for (int step = 0; step < steps; ++step) {
      await_copies<kStages - 2>();
      __syncthreads();  // this step's stage is full, and the last one's is free
      if (step + kStages - 1 < steps) fetch(step + kStages - 1);
      commit_copies();
#pragma unroll
      for (int i = 0; i < kStepSlices; ++i) multiply(slice_address(step, i));
    }
    __syncthreads();  // the sums take the place of the stages
    store();
    if (fault_ != nullptr) {
      __assert_fail(fault_, "torch_spmm.validate(a) names the row", 0, "torch_spmm.mm");
    }
  }

 private:
  __device__ static int first_row() { return blockIdx.x * kRows; }
  __device__ int block_slices() const { return static_cast<int>(a_.width) / kSlice; }

  // The first of the columns that this thread copies and stores.
  __device__ static int own_column() {
    return blockIdx.y * kPanelColumns + threadIdx.x % kPanelVectors * kHalves;
  }

  __device__ uint32_t slice_address(int step, int slice) const {
    return shared_ + (step % kStages * kStepSlices + slice) * kSliceBytes;
  }

  // Each lane looks up one of the next 32 slices, and hands it to the others when its turn comes.
  __device__ void locate(int slice) {
    row_of_b_ = -1;
    if (slice >= slices_) return;
    const int64_t block = first_block_ + slice / block_slices();
    const int within = slice % block_slices() * kSlice;
    const int64_t column = index_at(a_.col, block);
    if (column < 0 || column >= p_.inner || column * a_.width >= p_.inner) {
      fault_ = "a column index is negative or too large";
      return;
    }
    row_of_b_ = static_cast<int>(column * a_.width) + within;
    first_value_ = (block * a_.height + first_line_) * a_.width + within;
  }

  __device__ void fetch(int step) {
    const int first = step * kStepSlices;
    if (first % kWarp == 0) locate(first + lane_index());
    const int thread = threadIdx.x;
    const T* b = static_cast<const T*>(p_.b.data) + blockIdx.z * p_.b.batch_stride;
    const T* values = static_cast<const T*>(a_.values);
#pragma unroll
    for (int i = 0; i < kStepSlices; ++i) {
      const int row_of_b = __shfl_sync(kAllLanes, row_of_b_, (first + i) % kWarp);
      const int64_t first_value = __shfl_sync(kAllLanes, first_value_, (first + i) % kWarp);
      const uint32_t slice = slice_address(step, i);
      const bool reads_b = row_of_b >= 0 && own_column() < p_.width;
#pragma unroll
      for (int part = 0; part < kSlice; part += kLinesAtOnce) {
        const int line = part + thread / kPanelVectors;
        const int64_t at = reads_b ? (row_of_b + line) * p_.b.row_stride + own_column() : 0;
        copy_vector_async(slice + place_in_panel(line, thread % kPanelVectors), b + at, reads_b);
      }
      if (thread < 2 * kRows) {
        const int64_t at = first_value + thread / 2 * a_.width + thread % 2 * kHalves;
        copy_vector_async(slice + kPanelBytes + place_in_strip(thread / 2, thread % 2),
                          values + (row_of_b >= 0 ? at : 0), row_of_b >= 0);
      }
    }
  }

  // In both loads, lanes 0 to 15 point at the 16 lines' first vectors, and the others at their
  // second.
  __device__ void multiply(uint32_t slice) {
    const int line = lane_index() % 16;
    const int vector = lane_index() / 16;
    const int first_vector = threadIdx.x / kWarp * (kWarpColumns / kHalves);
    uint4 right[kWarpColumns / 16];
#pragma unroll
    for (int j = 0; j < kWarpColumns / 16; ++j) {
      right[j] = load_matrices<true>(slice + place_in_panel(line, first_vector + 2 * j + vector));
    }
#pragma unroll
    for (int i = 0; i < kRows / 16; ++i) {
      const uint4 left =
          load_matrices<false>(slice + kPanelBytes + place_in_strip(16 * i + line, vector));
#pragma unroll
      for (int j = 0; j < kWarpColumns / 16; ++j) {
        mma<T>(sums_[i][2 * j], left, right[j].x, right[j].y);
        mma<T>(sums_[i][2 * j + 1], left, right[j].z, right[j].w);
      }
    }
  }

  __device__ uint32_t sum_address(int line, int column) const {
    return shared_ + (line * kSumPitch + column) * sizeof(float);
  }

  // Of each 16 x 8 result, a lane holds two adjacent columns of two rows that lie 8 apart.
  __device__ void store() const {
    const int first_column = threadIdx.x / kWarp * kWarpColumns + lane_index() % 4 * 2;
#pragma unroll
    for (int i = 0; i < kRows / 8; ++i) {
#pragma unroll
      for (int j = 0; j < kWarpColumns / 8; ++j) {
        store_shared(sum_address(8 * i + lane_index() / 4, first_column + 8 * j),
                     float2{sums_[i / 2][j][i % 2 * 2], sums_[i / 2][j][i % 2 * 2 + 1]});
      }
    }
    __syncthreads();
    const csr::Epilogue<T, kHalves> out(p_, blockIdx.z, own_column());
#pragma unroll 1
    for (int line = threadIdx.x / kPanelVectors; line < kRows; line += kLinesAtOnce) {
      const uint32_t address = sum_address(line, threadIdx.x % kPanelVectors * kHalves);
      const auto* sums =
          static_cast<const Pack<float, kHalves>*>(__cvta_shared_to_generic(address));
      out.store(first_row() + line, Total<T, kHalves, Sum>{*sums}, 0);
    }
  }

  const csr::Problem& p_;
  const Bsr& a_;
  const uint32_t shared_;
  Fault fault_ = nullptr;
  int first_line_ = 0;  // of the strip, within its blocks
  int64_t first_block_ = 0;
  int slices_ = 0;
  // This lane's slice: the first row of b that it meets, or -1 for none; and the strip's part of
  // it.
  int row_of_b_ = -1;
  int64_t first_value_ = 0;
  float sums_[kRows / 16][kWarpColumns / 8][4] = {};
};

template <typename T, int kRows>
__global__ void __launch_bounds__(kThreads, 4)
    bsr_kernel(const __grid_constant__ csr::Problem p, const __grid_constant__ Bsr a) {
  __shared__ __align__(128) char shared[Strip<T, kRows>::kSharedBytes];
  if (!kHasInstructions) __trap();
  await_previous_kernel();
  admit_next_kernel();
  Strip<T, kRows>(p, a, shared_address(shared)).run();
}

}  // namespace

void launch_bsr(csr::Problem p, const Bsr& matrix, int strip_rows, cudaStream_t stream) {
  p.stores_plainly = p.is_plain_sum() && p.has_aligned_output(kHalves, element_bytes(p.dtype));
  // Strips count fastest, so that the thread blocks on the chip share a few panels of b.
  const dim3 grid(p.rows / strip_rows, ceil_div(p.width, kPanelColumns), p.batch);
  dispatch_half(p.dtype, [&]<typename T>(Type<T>) {
    const auto kernel = strip_rows == 64   ? bsr_kernel<T, 64>
                        : strip_rows == 32 ? bsr_kernel<T, 32>
                                           : bsr_kernel<T, 16>;
    launch("the BSR kernel", kernel, {grid, kThreads}, stream, p, matrix);
  });
}

}  // namespace spmm::layouts
