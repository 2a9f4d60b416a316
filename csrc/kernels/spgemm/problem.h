// A product of two sparse matrices, as the CPU and CUDA kernels take it.
#pragma once

#include "kernels/common/indices.h"

namespace spmm::spgemm {

// Kernels count b's columns in 31 bits, and rows and b's entries in 32.
constexpr int64_t kMaxColumns = (int64_t{1} << 31) - 1;
constexpr int64_t kMaxCount = (int64_t{1} << 32) - (1 << 24);

// From this many entries in a row of a, many products may meet in one column. Added one by one,
// they would queue there, and the sum would lose digits. The number is an estimate.
constexpr int kLongEntries = 4096;

// A CSR matrix in contiguous arrays: rows + 1 row pointers, and nnz columns and values.
struct Matrix {
  Indices crow{};
  Indices col{};
  const void* values = nullptr;
  int64_t rows = 0;
  int64_t columns = 0;
  int64_t nnz = 0;
};

struct Problem {
  DType dtype = DType::kFloat32;
  Matrix a{};
  Matrix b{};
  Matrix pattern{};  // the entries that are wanted, if they are given; its values are not read

  SPMM_HOST_DEVICE bool has_pattern() const { return pattern.crow.data != nullptr; }

  // The number of products if a's entries referred to all rows of b alike.
  double likely_products() const {
    return static_cast<double>(a.nnz) * static_cast<double>(b.nnz) /
           static_cast<double>(b.rows + 1);
  }
};

// The result's arrays: a.rows + 1 row pointers, and a column and a value for each entry that was
// counted. With a pattern, only pattern.nnz values are written.
struct Result {
  void* crow = nullptr;
  void* col = nullptr;
  void* values = nullptr;
  bool is_int64 = false;
};

// How the columns run within every row of a matrix. kCanonical is sorted with no repeats.
enum class Order : uint8_t { kUnsorted, kSorted, kCanonical };

// Whether so many products of a row may meet in one column that it is added in double precision.
// Where b may repeat columns all of them may, however few the row's entries.
SPMM_HOST_DEVICE inline bool may_pile_up(int64_t entries, int64_t products, Order b_order) {
  return entries >= kLongEntries || (b_order != Order::kCanonical && products >= kLongEntries);
}

}  // namespace spmm::spgemm
