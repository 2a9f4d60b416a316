// gather.cuh's sums for a small CSR matrix. Every slab goes through the whole of each row that
// fired, and each warp adds to totals of its own in shared memory.
#pragma once

#include "kernels/csr/matrix.cuh"
#include "kernels/spike/gather.cuh"

namespace spmm::spike {

template <typename T>
class SparseSlabSum {
 public:
  using Scalar = Accumulator<T>;
  using Exchange = Scalar[kWarps][kThreads];

  __device__ SparseSlabSum(const csr::Problem& weight, int first_column, int slab, Exchange& totals)
      : a_(weight, 0),
        first_column_(first_column),
        slab_(slab),
        totals_(totals),
        own_(totals[threadIdx.x / kWarp]) {
    for (int i = threadIdx.x % kWarp; i < slab; i += kWarp) own_[i] = 0;
  }

  template <typename Value>
  __device__ void add(const EventList& list, int events, int first_input, Value&&) {
    const int lane = lane_index();
    for (int first = threadIdx.x / kWarp; first < events; first += kThreads) {
      const int own = first + lane * kWarps;
      const csr::Span span = own < events ? a_.span(first_input + list.inputs[own]) : csr::Span{};
      // Touching every row at once brings them into L1 together.
      if (span.length() > 0)
        a_.with_cursor(span.begin, [](auto cursor) { cursor.prefetch_near(); });
      for (int i = 0; i < kWarp && first + i * kWarps < events; ++i) {
        add_row({__shfl_sync(kAllLanes, span.begin, i), __shfl_sync(kAllLanes, span.end, i)});
      }
    }
  }

  __device__ Scalar finish(int /*inputs*/) {
    a_.report();
    __syncthreads();
    Scalar sum = 0;
    if (threadIdx.x >= slab_) return sum;
    for (const auto& of_warp : totals_) sum += of_warp[threadIdx.x];
    return sum;
  }

 private:
  __device__ void add_row(csr::Span span) {
    const int lane = lane_index();
    for (int64_t first = span.begin; first < span.end; first += kWarp) {
      typename csr::Matrix<T>::Entry entry{-1, 0};
      if (first + lane < span.end) entry = a_.entry_at(first + lane);
      const auto place = static_cast<unsigned>(entry.column - first_column_);
      if (!__any_sync(kAllLanes, place < slab_)) continue;
      // Lanes with the same column take turns.
      const unsigned before = __match_any_sync(kAllLanes, min(place, slab_)) & ~(kAllLanes << lane);
      const int turn = place < slab_ ? __popc(before) : -1;
      for (int each = warp_max(turn); each >= 0; --each) {
        if (turn == each) own_[place] += entry.weight;
        __syncwarp();
      }
    }
  }

  csr::Matrix<T> a_;
  int first_column_;
  unsigned slab_;
  Exchange& totals_;
  Scalar* own_;
};

}  // namespace spmm::spike
