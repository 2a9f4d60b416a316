// How products are combined: within a thread, across a warp and across a block. Every order of
// combination is fixed by the launch shape, so results repeat bit for bit.
#pragma once

#include <cmath>

#include "kernels/common/numeric.cuh"

namespace spmm {

struct Sum {
  static constexpr float kIdentity = 0.0f;

  template <typename A>
  __device__ static A combine(A total, A x) {
    return total + x;
  }

  template <typename A>
  __device__ static A accumulate(A total, A weight, A x) {
    return fma(weight, x, total);
  }
};

// Keeps a NaN, as torch.amax does. A minimum is the negated maximum over negated weights.
struct Max {
  static constexpr float kIdentity = -INFINITY;

  template <typename A>
  __device__ static A combine(A total, A x) {
    return x > total || x != x ? x : total;
  }

  template <typename A>
  __device__ static A accumulate(A total, A weight, A x) {
    return combine(total, weight * x);
  }
};

// Every lane of the warp must call this.
__device__ inline int warp_max(int value) {
#if __CUDA_ARCH__ >= 800
  return __reduce_max_sync(kAllLanes, value);
#else
  for (int other = 1; other < kWarp; other *= 2) {
    value = max(value, __shfl_xor_sync(kAllLanes, value, other));
  }
  return value;
#endif
}

// Every lane of the warp must call this.
__device__ inline uint32_t warp_sum(uint32_t value) {
#if __CUDA_ARCH__ >= 800
  return __reduce_add_sync(kAllLanes, value);
#else
  for (int other = 1; other < kWarp; other *= 2) value += __shfl_xor_sync(kAllLanes, value, other);
  return value;
#endif
}

// Every lane of the warp must call this.
__device__ inline uint32_t warp_or(uint32_t bits) {
#if __CUDA_ARCH__ >= 800
  return __reduce_or_sync(kAllLanes, bits);
#else
  for (int other = 1; other < kWarp; other *= 2) bits |= __shfl_xor_sync(kAllLanes, bits, other);
  return bits;
#endif
}

// One thread's running result for N adjacent columns.
template <typename T, int N, typename Op>
struct Total {
  using Scalar = Accumulator<T>;
  using Values = Pack<Scalar, N>;

  Values values;

  __device__ static Total identity() { return {Values::filled(Op::kIdentity)}; }

  // What a row without entries yields, whatever the reduction.
  __device__ static Total zero() { return {Values::filled(0)}; }

  __device__ void accumulate(Scalar weight, const Pack<T, N>& x) {
    const Values wide = widen(x);
#pragma unroll
    for (int i = 0; i < N; ++i) values.at[i] = Op::accumulate(values.at[i], weight, wide.at[i]);
  }

  __device__ void combine(const Total& other) {
#pragma unroll
    for (int i = 0; i < N; ++i) values.at[i] = Op::combine(values.at[i], other.values.at[i]);
  }

  __device__ Pack<T, N> rounded() const { return narrow<T>(values); }

  // Every lane of the warp must call this function, and each of those below it.
  __device__ Total from_lane(int lane) const {
    Total other;
#pragma unroll
    for (int i = 0; i < N; ++i) other.values.at[i] = __shfl_sync(kAllLanes, values.at[i], lane);
    return other;
  }

  // Gives the total of the lane `distance` below. The first `distance` lanes get their own.
  __device__ Total from_below(int distance) const {
    Total other;
#pragma unroll
    for (int i = 0; i < N; ++i)
      other.values.at[i] = __shfl_up_sync(kAllLanes, values.at[i], distance);
    return other;
  }

  // In each aligned team of `team` lanes, combines those that lie a multiple of `across` apart.
  __device__ void combine_team(int across, int team) {
#pragma unroll 1
    for (int step = across; step < team; step *= 2) {
      combine(from_lane((threadIdx.x % kWarp) ^ step));
    }
  }

  // Does what combine_team does over a whole block, all of whose threads must call. The first
  // `across` threads get the result. `exchange` is shared memory with room for one Total per
  // thread.
  __device__ void combine_block(int across, Total* exchange) {
    combine_team(across, kWarp);
    __syncthreads();  // the last call's readers are done
    if (threadIdx.x % kWarp < across) exchange[threadIdx.x] = *this;
    __syncthreads();
    if (threadIdx.x >= across) return;
#pragma unroll 1
    for (int other = threadIdx.x + kWarp; other < blockDim.x; other += kWarp) {
      combine(exchange[other]);
    }
  }
};

// Calls `body` with the Type of the Total for a dtype, a width (1 or a full vector) and a
// reduction.
template <typename Body>
void dispatch_total(DType dtype, int vector, Reduce reduce, Body&& body) {
  dispatch_dtype(dtype, [&]<typename T>(Type<T>) {
    const auto with_op = [&]<typename Op>(Type<Op>) {
      if (vector == 1) return body(Type<Total<T, 1, Op>>{});
      return body(Type<Total<T, kVector<T>, Op>>{});
    };
    if (reduce == Reduce::kMax || reduce == Reduce::kMin) return with_op(Type<Max>{});
    return with_op(Type<Sum>{});
  });
}

}  // namespace spmm
