// A block's share of the pattern, whose entries pass through shared memory with their rows.
//
// The index arrays are not trusted. Whatever they hold, a staged entry lies inside the matrix, and
// `report` then fails an assertion.
#pragma once

#include "kernels/attention/choice.h"
#include "kernels/csr/matrix.cuh"

namespace spmm::attention {

struct alignas(8) Entry {
  int row;  // -1 beside a share that starts or ends where a row does
  int column;
};

// Where a share of the line of work starts.
struct Boundary {
  int64_t entry;
  int row;      // the one at that place, or M at the line's end
  bool splits;  // whether that row has entries on both sides
};

template <typename T>
class Share {
 public:
  // A whole block makes it together, and two of its warps search at once.
  __device__ Share(const Problem& p, const Shape& shape, int index, Boundary (&bounds)[2])
      : a_(p.pattern), matrix_(p.pattern, 0), bounds_(bounds) {
    const int warp = threadIdx.x / kWarp;
    if (warp < 2) {
      const Boundary found = boundary(shape, index + warp);
      if (lane_index() == 0) bounds[warp] = found;
    }
    __syncthreads();
  }

  __device__ int64_t begin() const { return bounds_[0].entry; }
  __device__ int64_t end() const { return bounds_[1].entry; }

  // The row that began in an earlier share, or -1.
  __device__ int continued_row() const { return bounds_[0].splits ? bounds_[0].row : -1; }

  // The entries of the stage that starts at `first`. The last two stages are equally long.
  __device__ int stage_length(int64_t first) const {
    constexpr int kMost = kStageEntries - 2;
    const int left = static_cast<int>(min(end() - first, int64_t{2 * kMost}));
    return left <= kMost ? left : left / 2;
  }

  // Checks the pointers of the share's rows. For each 32, a warp calls `body(first_row, bits)` with
  // a bit for each empty one. Whatever the boundaries are, every row lies between two of them.
  template <typename Body>
  __device__ void check_rows(const Body& body) {
    const int end = bounds_[1].row;
    constexpr int kInFlight = 4;
    for (int64_t first = bounds_[0].row + threadIdx.x / kWarp * kWarp; first < end;
         first += kInFlight * kThreads) {
      const auto row = [&](int i) { return first + i * kThreads + lane_index(); };
      csr::Span spans[kInFlight];
#pragma unroll
      for (int i = 0; i < kInFlight; ++i) {
        if (row(i) < end) spans[i] = matrix_.fetch_span(row(i));
      }
#pragma unroll
      for (int i = 0; i < kInFlight; ++i) {
        const bool is_empty = row(i) < end && matrix_.span(row(i), spans[i]).length() == 0;
        body(first + i * kThreads, __ballot_sync(kAllLanes, is_empty));
      }
    }
  }

  // Fills entries[-1] to entries[count], from the entry at `first`. The caller sets the barriers.
  __device__ void stage(Entry* entries, int64_t first, int count) {
    constexpr int kEach = kStageEntries / kThreads;
    int64_t columns[kEach];
    int rows[kEach];
    const auto position = [&](int i) { return first - 1 + threadIdx.x + i * kThreads; };
    const auto is_wanted = [&](int i) { return threadIdx.x + i * kThreads < count + 2; };
    const int64_t low = begin() - (bounds_[0].splits ? 1 : 0);
    const int64_t high = end() + (bounds_[1].splits ? 1 : 0);
    const auto exists = [&](int i) { return position(i) >= low && position(i) < high; };
    const int first_row = bounds_[0].row;
    const int end_row = min(bounds_[1].row + 1, static_cast<int>(a_.rows));
#pragma unroll
    for (int i = 0; i < kEach; ++i) {
      columns[i] = is_wanted(i) && exists(i) ? index_at(a_.col, position(i)) : 0;
      rows[i] = first_row;
    }
    // Each search keeps the last row that starts at or before its entry, among `left` from rows[i].
    for (int left = end_row - first_row; left > 1; left -= left / 2) {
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
  __device__ Boundary boundary(const Shape& shape, int index) const {
    if (index == 0) return {0, 0, false};
    if (index == shape.shares) return {a_.nnz, static_cast<int>(a_.rows), false};
    const int64_t place = index * shape.share;
    const int64_t row = matrix_.rows_around(place, 1, kRowCost).begin;
    const csr::Span span = matrix_.fetch_span(row);
    const int64_t end = min(span.end, a_.nnz);
    const int64_t entry = max(min(place - kRowCost * row, end), int64_t{0});
    return {entry, static_cast<int>(row), entry > max(span.begin, int64_t{0}) && entry < end};
  }

  const csr::Problem& a_;
  csr::Matrix<T> matrix_;
  const Boundary (&bounds_)[2];
  int faults_ = 0;
};

}  // namespace spmm::attention
