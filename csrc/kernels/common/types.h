// The vocabulary that the operators and every kernel family share.
#pragma once

#include <cstdint>

#ifdef __CUDACC__
#define SPMM_HOST_DEVICE __host__ __device__
#else
#define SPMM_HOST_DEVICE
#endif

namespace spmm {

enum class DType : uint8_t { kFloat64, kFloat32, kFloat16, kBFloat16 };
enum class Reduce : uint8_t { kSum, kMean, kMax, kMin };
enum class Activation : uint8_t { kNone, kRelu, kGelu };

// The widest load or store of one thread.
constexpr int kVectorBytes = 16;

// The most lines that the copy engine of sm_90 moves at a time.
constexpr int kMaxBoxLines = 256;

constexpr int element_bytes(DType dtype) {
  return dtype == DType::kFloat64 ? 8 : dtype == DType::kFloat32 ? 4 : 2;
}

constexpr int accumulator_bytes(DType dtype) { return dtype == DType::kFloat64 ? 8 : 4; }

constexpr int vector_elements(DType dtype) { return kVectorBytes / element_bytes(dtype); }

// A batch of contiguous int32 or int64 arrays.
struct Indices {
  const void* data = nullptr;
  int64_t batch_stride = 0;
  bool is_int64 = false;
};

// A batch of dense matrices. Strides count elements.
struct Dense {
  const void* data = nullptr;
  int64_t batch_stride = 0;
  int64_t row_stride = 0;
  int64_t col_stride = 0;
};

// A batch of matrices as lines of adjacent elements. Strides count elements.
struct Lines {
  const void* data;
  int element_bytes;
  int64_t length;
  int64_t count;
  int64_t stride;
  int64_t batch = 1;
  int64_t batch_stride = 0;
};

SPMM_HOST_DEVICE constexpr int64_t ceil_div(int64_t a, int64_t b) { return (a + b - 1) / b; }

SPMM_HOST_DEVICE constexpr int64_t round_up(int64_t a, int64_t b) { return ceil_div(a, b) * b; }

// A count, for a cost model.
constexpr double real(int64_t count) { return static_cast<double>(count); }

// The smallest power of two that is at least `wanted`, but no more than `limit`.
constexpr int power_of_two_up_to(int64_t wanted, int limit) {
  int power = 1;
  while (power < wanted && power < limit) power *= 2;
  return power;
}

// Whether every row of every matrix can be read in aligned vectors, the last of which lies whole
// inside the row.
inline bool has_vector_rows(const Dense& matrix, int64_t width, DType dtype) {
  const int vector = vector_elements(dtype);
  return matrix.col_stride == 1 && width % vector == 0 && matrix.row_stride % vector == 0 &&
         matrix.batch_stride % vector == 0 &&
         reinterpret_cast<uintptr_t>(matrix.data) % kVectorBytes == 0;
}

// Whether the copy engine of sm_90 can read these lines.
inline bool suits_tensor_map(const Lines& lines) {
  const auto suits = [&](int64_t count, int64_t stride) {
    const int64_t bytes = stride * lines.element_bytes;
    return count == 1 || (count < int64_t{1} << 31 && stride >= lines.length &&
                          bytes % kVectorBytes == 0 && bytes < int64_t{1} << 40);
  };
  return reinterpret_cast<uintptr_t>(lines.data) % kVectorBytes == 0 &&
         lines.length < int64_t{1} << 31 && suits(lines.count, lines.stride) &&
         suits(lines.batch, lines.batch_stride);
}

}  // namespace spmm
