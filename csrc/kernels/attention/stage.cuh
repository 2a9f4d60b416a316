// A block's share of the pattern, whose entries pass through shared memory with their rows.
//
// The index arrays are not trusted. Whatever they hold, a staged entry lies inside the matrix, and
// `report` then fails an assertion.
#pragma once

#include "kernels/attention/choice.h"
#include "kernels/csr/matrix.cuh"

namespace spmm::attention {

struct alignas(8) Entry {
  int row;  // -1 before the matrix's first entry, and after its last
  int column;
};

template <typename T>
class Share {
 public:
  // A whole block makes it together.
  __device__ Share(const Problem& p, const Shape& shape, int index)
      : a_(p.pattern),
        matrix_(p.pattern, 0),
        index_(index),
        share_rows_(shape.share_rows),
        begin_(min(index * shape.share, a_.nnz)),
        end_(min(begin_ + shape.share, a_.nnz)) {
    const int64_t position = begin_ + int64_t{threadIdx.x} * (a_.col.is_int64 ? 16 : 32);
    if (position < end_) prefetch(column_address(position));
    // Two warps search at once, to within the pointers of one or two cache lines.
    __shared__ int64_t bounds[2];
    const int warp = threadIdx.x / kWarp;
    if (warp < 2) {
      const csr::Span rows = matrix_.rows_around(warp == 0 ? begin_ - 1 : end_, kWarp);
      if (lane_index() == 0) bounds[warp] = warp == 0 ? rows.begin : rows.end;
    }
    __syncthreads();
    first_row_ = static_cast<int>(bounds[0]);
    rows_ = static_cast<int>(max(bounds[1] - bounds[0], int64_t{1}));
  }

  __device__ int64_t begin() const { return begin_; }
  __device__ int64_t end() const { return end_; }

  // Checks the pointers of this share's part of all the rows, which has nothing to do with its
  // entries. For each 32, a warp calls `body(first_row, bits)` with a bit for each empty one.
  template <typename Body>
  __device__ void check_rows(const Body& body) {
    const int64_t end = min((index_ + 1) * share_rows_, a_.rows);
    const int64_t start = index_ * share_rows_ + threadIdx.x / kWarp * kWarp;
    for (int64_t first = start; first < end; first += kThreads) {
      const int64_t row = first + lane_index();
      body(first, __ballot_sync(kAllLanes, row < end && matrix_.span(row).length() == 0));
    }
  }

  // Fills entries[-1] to entries[count], from the entry at `first`. The caller sets the barriers.
  __device__ void stage(Entry* entries, int64_t first, int count) {
    constexpr int kEach = kStageEntries / kThreads;
    int64_t columns[kEach];
    int rows[kEach];
    const auto position = [&](int i) { return first - 1 + threadIdx.x + i * kThreads; };
    const auto is_wanted = [&](int i) { return threadIdx.x + i * kThreads < count + 2; };
    const auto exists = [&](int i) { return position(i) >= 0 && position(i) < a_.nnz; };
#pragma unroll
    for (int i = 0; i < kEach; ++i) {
      columns[i] = is_wanted(i) && exists(i) ? index_at(a_.col, position(i)) : 0;
      rows[i] = first_row_;
    }
    // Each search keeps the last row that starts at or before its entry, among `left` from rows[i].
    for (int left = rows_; left > 1; left -= left / 2) {
#pragma unroll
      for (int i = 0; i < kEach; ++i) {
        if (is_wanted(i) && matrix_.pointer(rows[i] + left / 2) <= position(i)) rows[i] += left / 2;
      }
    }
#pragma unroll
    for (int i = 0; i < kEach; ++i) {
      if (!is_wanted(i)) continue;
      const bool is_stray = columns[i] < 0 || columns[i] >= a_.inner;
      faults_ |= is_stray ? kStrayColumn : 0;
      entries[static_cast<int>(threadIdx.x) + i * kThreads - 1] = {
          exists(i) ? rows[i] : -1, is_stray ? 0 : static_cast<int>(columns[i])};
    }
  }

  __device__ void report(const char* op) const {
    if (const int faults = faults_ | matrix_.faults()) {
      fail_on_indices(faults, "torch_spmm.validate(a) names the row", op);
    }
  }

 private:
  __device__ const char* column_address(int64_t position) const {
    return static_cast<const char*>(a_.col.data) + position * (a_.col.is_int64 ? 8 : 4);
  }

  const csr::Problem& a_;
  csr::Matrix<T> matrix_;
  int index_;
  int64_t share_rows_;
  int64_t begin_;
  int64_t end_;
  int first_row_;  // the staged entries lie in `rows_` rows from this one
  int rows_;
  int faults_ = 0;
};

}  // namespace spmm::attention
