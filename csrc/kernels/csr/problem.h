// A product of a CSR matrix and a dense one, as the CPU and CUDA kernels take it.
#pragma once

#include "kernels/csr/plan.h"

namespace spmm::csr {

// out = beta * input + alpha * reduce(a, b), for each of `batch` items. A batch stride of zero
// shares an operand among the items. The index arrays are not trusted.
struct Problem {
  DType dtype = DType::kFloat32;
  Reduce reduce = Reduce::kSum;
  int64_t batch = 1;
  int64_t rows = 0;   // M
  int64_t inner = 0;  // K
  int64_t width = 0;  // N
  int64_t nnz = 0;    // of one item

  Indices crow;  // rows + 1
  Indices col;   // nnz
  Dense values;  // nnz, contiguous
  Dense b;       // inner x width
  Dense input;   // rows x width; no data where beta is 0
  double alpha = 1;
  double beta = 0;
  // CUDA only: where a factor lies on the device, as one accumulator. Its number above is then NaN,
  // so that no test for a special value holds. If that beta is 0, `input` is not read.
  const void* device_alpha = nullptr;
  const void* device_beta = nullptr;

  Activation activation = Activation::kNone;  // applied last; CUDA only

  // The entries of the longest row, where `a` was prepared, and else -1. If untrue it costs only
  // time.
  int64_t longest_row = -1;

  void* out = nullptr;  // rows x width
  int64_t out_batch_stride = 0;
  int64_t out_row_stride = 0;
  int64_t out_col_stride = 1;  // on the CPU, only panels take any other value

  // Set by `run`: a finished total is stored just as it is, in whole, aligned vectors.
  bool stores_plainly = false;
  // Set by `run`: b is an interleaved copy (repacked.h). Only staged, panel and join can take one.
  bool interleaved = false;

  bool may_expand = true;  // whether the rule may choose a kernel that multiplies absent entries
  Plan plan;

  // Whether the columns and values of every item can be read in aligned vectors.
  bool has_aligned_entries() const {
    const auto bits =
        reinterpret_cast<uintptr_t>(col.data) | reinterpret_cast<uintptr_t>(values.data);
    return bits % kVectorBytes == 0 && (col.batch_stride | values.batch_stride) % 8 == 0;
  }

  // Whether rows of the output take whole, aligned stores of `vector` elements.
  SPMM_HOST_DEVICE bool has_aligned_output(int vector, int element_bytes) const {
    return (vector == 1 || out_col_stride == 1) &&
           ((width | out_row_stride | out_batch_stride) & (vector - 1)) == 0 &&
           (reinterpret_cast<uintptr_t>(out) & (vector * element_bytes - 1)) == 0;
  }

  bool has_device_factors() const { return device_alpha != nullptr || device_beta != nullptr; }

  bool is_plain_sum() const {
    return reduce == Reduce::kSum && alpha == 1 && input.data == nullptr &&
           activation == Activation::kNone;
  }

  double mean_row() const {
    return static_cast<double>(nnz) / static_cast<double>(rows > 0 ? rows : 1);
  }

  bool shares_a() const {
    return crow.batch_stride == 0 && col.batch_stride == 0 && values.batch_stride == 0;
  }

  // The part of the problem that covers some of the items and some of the columns.
  Problem slab(int64_t first_item, int64_t items, int64_t first_column, int64_t columns) const;
};

}  // namespace spmm::csr
