// What the event-driven kernels share. A thread block lists the inputs that fired, 4096 at a time,
// and sums their rows of the weights over a slab of up to 256 columns. Teams of lanes lie across
// the slab, and take the events in turn; their totals are added in a fixed order.
#pragma once

#include <algorithm>

#include "kernels/common/gpu.h"
#include "kernels/common/reduction.cuh"

namespace spmm::spike {

// The launch shape is an estimate.
constexpr int kThreads = 256;
constexpr int kWarps = kThreads / kWarp;
constexpr int kPerThread = 16;  // inputs that a thread looks at in each chunk
constexpr int kChunk = kThreads * kPerThread;

// The widest slab that still leaves 1.5 blocks for each multiprocessor (an estimate), but at least
// 32 columns.
inline int slab_columns(int64_t batch, int64_t width, const Gpu& gpu) {
  int slab = kWarp;
  while (slab < kThreads && slab < width &&
         2 * batch * ceil_div(width, 2 * slab) >= 3 * gpu.multiprocessors) {
    slab *= 2;
  }
  return slab;
}

struct EventList {
  uint16_t inputs[kChunk];  // within the chunk
  int counts[kWarps];

  struct Places {
    int own;  // of this thread's first event
    int total;
  };

  // Finds places in the list for `count` events of each thread, up to kPerThread. The whole block
  // calls this. The list may then be written; a barrier must follow that.
  __device__ Places make_room(int count) {
    const int lane = lane_index();
    int before = 0;  // votes do not wait for each other, as the shuffles of a scan would
#pragma unroll
    for (int bit = 1; bit <= kPerThread; bit *= 2) {
      before += bit * __popc(__ballot_sync(kAllLanes, count & bit) & ~(kAllLanes << lane));
    }
    if (lane == kWarp - 1) counts[threadIdx.x / kWarp] = before + count;
    __syncthreads();  // also ends the reading of the last list
    Places places{before, 0};
#pragma unroll
    for (int warp = 0; warp < kWarps; ++warp) {
      if (warp < threadIdx.x / kWarp) places.own += counts[warp];
      places.total += counts[warp];
    }
    return places;
  }
};

// A thread's N columns, over its team's share of the events.
template <typename T, int N>
class SlabSum {
 public:
  using Scalar = Accumulator<T>;
  using Exchange = Pack<Scalar, N>[kThreads];

  __device__ SlabSum(const Dense& weight, int first_column, int slab, int width, Exchange& exchange)
      : across_(slab / N), row_stride_(weight.row_stride), exchange_(exchange) {
    // Lanes past the last column read the slab's first; their totals are never stored.
    const int column = first_column + (threadIdx.x & (across_ - 1)) * N;
    first_ = static_cast<const T*>(weight.data) +
             (column < width ? column : first_column) * weight.col_stride;
  }

  // Adds the rows of the weights that the list names. `value(i)` is the size of its ith spike.
  template <typename Value>
  __device__ void add(const EventList& list, int events, int first_input, Value&& value) {
    constexpr int kInFlight = 8;  // rows of the weights that a lane loads at a time; an estimate
    const int shift = __ffs(across_) - 1, teams = kThreads >> shift;
    if (kMovesSums && first_input > 0) move_sums(first_input == kChunk);
    const T* chunk = first_ + first_input * row_stride_;
#pragma unroll 1
    for (int first = threadIdx.x >> shift; first < events; first += kInFlight * teams) {
      // Unset, these would hold registers through outer loops; as halves, each load would be
      // awaited.
      using Bits = Word<sizeof(T) * N>;
      Bits rows[kInFlight] = {};
#pragma unroll
      for (int i = 0; i < kInFlight; ++i) {
        // Past the last event this is never used, but still within the list.
        const T* row = pinned(chunk + list.inputs[first + i * teams] * row_stride_);
        if (first + i * teams < events) rows[i] = load_once<Bits>(row);
      }
#pragma unroll
      for (int i = 0; i < kInFlight; ++i) {
        if (first + i * teams < events)
          total_.accumulate(value(first + i * teams), same_bits<Pack<T, N>>(rows[i]));
      }
    }
  }

  // The whole block calls this after all `inputs`, and thread i gets the total of the slab's column
  // i. A barrier must come before the exchange is used again.
  __device__ Scalar finish(int inputs) {
    if (kMovesSums && inputs > kChunk) total_.combine({exchange_[threadIdx.x]});
    total_.combine_team(across_, kWarp);
    exchange_[threadIdx.x] = total_.values;
    __syncthreads();
    Scalar sum = 0;
    if (threadIdx.x >= across_ * N) return sum;
#pragma unroll
    for (int i = 0; i < kWarps; ++i) {
      const int holder = threadIdx.x / N + i * max(across_, kWarp);
      if (holder < kThreads) sum += exchange_[holder].at[threadIdx.x % N];
    }
    return sum;
  }

 private:
  // The error of one running sum grows with its length. So before each further chunk, a thread
  // moves its float32 sums into subtotals in its place of the exchange.
  static constexpr bool kMovesSums = std::is_same_v<T, float>;

  __device__ void move_sums(bool is_first) {
    if constexpr (kMovesSums) {
      auto subtotals = is_first ? Pack<float, N>::filled(0) : exchange_[threadIdx.x];
#pragma unroll
      for (int i = 0; i < N; ++i) {
        total_.values.at[i] = add_keeping_rest(subtotals.at[i], total_.values.at[i]);
      }
      exchange_[threadIdx.x] = subtotals;
    }
  }

  int across_;
  int64_t row_stride_;
  Exchange& exchange_;
  const T* first_;
  Total<T, N, Sum> total_ = Total<T, N, Sum>::zero();
};

// Calls `body` with the Type of the element and a constant for the columns that a lane reads.
template <typename Body>
void dispatch_columns(DType dtype, const Dense& weight, int64_t width, Body&& body) {
  dispatch_dtype(dtype, [&]<typename T>(Type<T> type) {
    if (!has_vector_rows(weight, width, dtype)) return body(type, std::integral_constant<int, 1>{});
    body(type, std::integral_constant<int, kVector<T>>{});
  });
}

}  // namespace spmm::spike
