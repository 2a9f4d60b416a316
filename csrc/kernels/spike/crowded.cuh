// What the event kernel's blocks do instead where so many inputs fire that several rows of spikes
// should share each read of the weights. A block takes a patch of the result, and its teams of
// lanes take the inputs in turn. Weights still meet only the spikes that are not zero.
#pragma once

#include "kernels/common/activation.cuh"
#include "kernels/spike/choice.h"
#include "kernels/spike/gather.cuh"

namespace spmm::spike {

template <typename T>
__device__ T spike_as(T spike, Type<T>) {
  return spike;
}

template <typename T>
__device__ T spike_as(uint8_t spike, Type<T>) {
  return narrow<T>(spike);
}

// With kHasVectors, a lane's columns of the weights are one aligned load.
template <typename T, bool kHasVectors>
class Patch {
 public:
  using Scalar = Accumulator<T>;
  static constexpr int N = kVector<T>;

  // `memory` has room for kChunk elements.
  __device__ Patch(const Problem& p, const Patches& shape, int64_t row, int column, T* memory)
      : p_(p), shape_(shape), row_(row), column_(column), memory_(memory) {}

  // The whole block calls this.
  __device__ void compute() {
    const int staged = kChunk / kLaneRows >> (shape_.down - 1);
    Scalar total = 0, rest = 0;
#pragma unroll 1
    for (int chunk = 0; chunk < p_.inner; chunk += kChunk) {
      Sums sums[kLaneRows] = {};
#pragma unroll 1
      for (int first = chunk; first < p_.inner && first - chunk < kChunk; first += staged) {
        prefetch_weights(first == 0 ? 0 : int64_t{first} + staged, int64_t{first} + 2 * staged);
        p_.spikes_are_bytes ? stage<uint8_t>(first) : stage<T>(first);
        add(sums, first, min(p_.inner - first, staged));
      }
      if constexpr (sizeof(T) == 8) {
        total += joined(sums);
      } else {
        rest = add_keeping_rest(total, rest + joined(sums));
      }
    }
    const int lane = threadIdx.x / N / kLaneRows;
    const int64_t row = row_ + down_of(lane) * kLaneRows + threadIdx.x / N % kLaneRows;
    const int64_t column = column_of(lane) + threadIdx.x % N;
    if (lane >= team_size() || row >= p_.batch || column >= p_.width) return;
    if (p_.bias.data != nullptr) {
      total += widen(static_cast<const T*>(p_.bias.data)[column * p_.bias.col_stride]);
    }
    static_cast<T*>(p_.out)[row * p_.width + column] =
        narrow<T>(activated(p_.activation, Pack<Scalar, 1>{total}).at[0]);
  }

 private:
  using Sums = Total<T, N, Sum>;
  using Spikes = Pack<T, kLaneRows>;  // of one input
  using Line = Word<sizeof(T) * N>;

  __device__ int team_size() const { return shape_.down * shape_.across; }
  __device__ int down_of(int lane) const { return lane & (shape_.down - 1); }
  __device__ int64_t column_of(int lane) const {
    return int64_t{column_} + (lane >> (shape_.down - 1) & (shape_.across - 1)) * N;
  }

  // The registers hold too few loads in flight to hide the latency of device memory.
  __device__ void prefetch_weights(int64_t begin, int64_t end) const {
    const T* line = static_cast<const T*>(p_.weight.data) + column_ * p_.weight.col_stride;
#pragma unroll 1
    for (int64_t i = begin + threadIdx.x; i < end && i < p_.inner; i += kThreads) {
      prefetch(line + i * p_.weight.row_stride);
    }
  }

  template <typename Spike>
  __device__ void stage(int first) const {
    constexpr int kEach = kPerThread / kLaneRows;
    const int64_t row = row_ + down_of(threadIdx.x) * kLaneRows;
    Spike loaded[kEach][kLaneRows] = {};
#pragma unroll
    for (int i = 0; i < kEach; ++i) {
      const int input = (i * kThreads + threadIdx.x) >> (shape_.down - 1);
      const Spike* source = static_cast<const Spike*>(p_.spikes.data) + row * p_.spikes.row_stride +
                            (int64_t{first} + input) * p_.spikes.col_stride;
#pragma unroll
      for (int r = 0; r < kLaneRows; ++r, source += p_.spikes.row_stride) {
        if (input < p_.inner - first && row + r < p_.batch) loaded[i][r] = __ldg(source);
      }
    }
    __syncthreads();
#pragma unroll
    for (int i = 0; i < kEach; ++i) {
      Spikes spikes;
#pragma unroll
      for (int r = 0; r < kLaneRows; ++r) spikes.at[r] = spike_as(loaded[i][r], Type<T>{});
      reinterpret_cast<Spikes*>(memory_)[i * kThreads + threadIdx.x] = spikes;
    }
    __syncthreads();
  }

  __device__ Line load_line(const T* source, int columns) const {
    if constexpr (kHasVectors) return load_once<Line>(source);
    Pack<T, N> line = {};
#pragma unroll
    for (int i = 0; i < N; ++i, source += p_.weight.col_stride) {
      if (i < columns) line.at[i] = load_global<T>(source);
    }
    return same_bits<Line>(line);
  }

  // Past the last input the spikes are zeros, so what a lane holds then is left out.
  __device__ void add(Sums (&sums)[kLaneRows], int first, int inputs) const {
    constexpr int kInFlight = 4;
    // Lanes past the last column read the patch's first; their sums are never stored.
    const int own = column_of(threadIdx.x) < p_.width ? column_of(threadIdx.x) : column_;
    const int shift = __ffs(team_size()) - 1, teams = kThreads >> shift;
    const int team = threadIdx.x >> shift;
    const T* source = static_cast<const T*>(p_.weight.data) +
                      (int64_t{first} + team) * p_.weight.row_stride + own * p_.weight.col_stride;
    const int64_t apart = teams * p_.weight.row_stride;
    const Spikes* staged =
        reinterpret_cast<const Spikes*>(memory_) + team * shape_.down + down_of(threadIdx.x);
    // Within one turn of the loop, the compiler would put each load off until its use.
    Line next[kInFlight] = {};
    int left = inputs - team;
    const auto load = [&](Line& line) {
      if (left > 0) line = load_line(source, p_.width - own);
      source += apart;
      left -= teams;
    };
#pragma unroll
    for (Line& line : next) load(line);
#pragma unroll 1
    while (left > -kInFlight * teams) {
#pragma unroll
      for (Line& line : next) {
        const Spikes spikes = *staged;
        staged += teams * shape_.down;
#pragma unroll
        for (int r = 0; r < kLaneRows; ++r) {
          if (spikes.at[r] != 0) sums[r].accumulate(spikes.at[r], same_bits<Pack<T, N>>(line));
        }
        load(line);
      }
    }
  }

  // Threads get the sums over all teams: those of a team's first lane, row by row, and so on.
  __device__ Scalar joined(Sums (&sums)[kLaneRows]) const {
    constexpr int kMost = 16 * kLaneRows * N;  // elements in a patch
    static_assert(kMost <= kThreads && kWarps * kMost * sizeof(Scalar) <= kChunk * sizeof(T));
    __syncthreads();
#pragma unroll
    for (int r = 0; r < kLaneRows; ++r) {
      sums[r].combine_team(team_size(), kWarp);
      const int place = threadIdx.x / kWarp * (kMost / N) + lane_index() * kLaneRows + r;
      if (lane_index() < team_size()) reinterpret_cast<Sums*>(memory_)[place] = sums[r];
    }
    __syncthreads();
    Scalar sum = 0;
    if (threadIdx.x >= team_size() * kLaneRows * N) return sum;
#pragma unroll
    for (int warp = 0; warp < kWarps; ++warp) {
      sum += reinterpret_cast<const Scalar*>(memory_)[warp * kMost + threadIdx.x];
    }
    return sum;
  }

  const Problem& p_;
  const Patches& shape_;
  int64_t row_;
  int column_;
  T* memory_;
};

// The grid's blocks share out the whole product. Rows vary fastest, and so share weights in L2.
template <typename T, bool kHasVectors>
__device__ void multiply_in_patches(const Problem& p, const Patches& shape, T* memory) {
  using Own = Patch<T, kHasVectors>;
  const int rows = shape.down * kLaneRows, columns = shape.across * Own::N;
  const int64_t down = ceil_div(p.batch, rows), patches = down * ceil_div(p.width, columns);
#pragma unroll 1
  for (int64_t patch = int64_t{blockIdx.y} * gridDim.x + blockIdx.x; patch < patches;
       patch += int64_t{gridDim.x} * gridDim.y) {
    Own(p, shape, patch % down * rows, patch / down * columns, memory).compute();
  }
}

}  // namespace spmm::spike
