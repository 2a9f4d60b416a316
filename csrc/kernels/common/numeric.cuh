// Element types, their accumulators, and vector loads and stores.
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include <cstring>
#include <type_traits>

#include "kernels/common/codegen.cuh"
#include "kernels/common/types.h"

namespace spmm {

constexpr int kWarp = 32;
constexpr unsigned kAllLanes = 0xffffffffu;

__device__ inline int lane_index() { return threadIdx.x % kWarp; }

template <typename T>
using Accumulator = std::conditional_t<std::is_same_v<T, double>, double, float>;

template <typename T>
constexpr int kVector = kVectorBytes / sizeof(T);

// N adjacent values that move in as few instructions as their size allows.
template <typename T, int N>
struct alignas(sizeof(T) * N < kVectorBytes ? sizeof(T) * N : kVectorBytes) Pack {
  T at[N];

  __device__ static Pack filled(T value) {
    Pack pack;
#pragma unroll
    for (int i = 0; i < N; ++i) pack.at[i] = value;
    return pack;
  }
};

__device__ inline double widen(double x) { return x; }
__device__ inline float widen(float x) { return x; }
__device__ inline float widen(__half x) { return __half2float(x); }
__device__ inline float widen(__nv_bfloat16 x) { return __bfloat162float(x); }

template <typename T, int N>
__device__ inline Pack<Accumulator<T>, N> widen(const Pack<T, N>& x) {
  Pack<Accumulator<T>, N> wide;
  if constexpr (std::is_same_v<T, __nv_bfloat16> && N > 1) {
    // A bfloat16 is the top half of a float: one instruction per element, with no unpacking.
    uint32_t pairs[N / 2];
    memcpy(pairs, &x, sizeof(x));
#pragma unroll
    for (int i = 0; i < N / 2; ++i) {
      wide.at[2 * i] = __uint_as_float(pairs[i] << 16);
      wide.at[2 * i + 1] = __uint_as_float(pairs[i] & 0xffff0000u);
    }
  } else {
#pragma unroll
    for (int i = 0; i < N; ++i) wide.at[i] = widen(x.at[i]);
  }
  return wide;
}

template <typename T>
__device__ inline T narrow(Accumulator<T> x) {
  if constexpr (std::is_same_v<T, __half>) {
    return __float2half_rn(x);
  } else if constexpr (std::is_same_v<T, __nv_bfloat16>) {
    return __float2bfloat16_rn(x);
  } else {
    return x;
  }
}

template <typename T, int N>
__device__ inline Pack<T, N> narrow(const Pack<Accumulator<T>, N>& x) {
  Pack<T, N> result;
#pragma unroll
  for (int i = 0; i < N; ++i) result.at[i] = narrow<T>(x.at[i]);
  return result;
}

// The built-in type of a given size, for which the cache-hinted intrinsics are overloaded.
template <int kBytes>
using Word = std::conditional_t<
    kBytes == 16, uint4,
    std::conditional_t<kBytes == 8, uint2, std::conditional_t<kBytes == 4, unsigned, uint16_t>>>;

template <typename To, typename From>
__device__ inline To same_bits(From from) {
  static_assert(sizeof(To) == sizeof(From));
  To to;
  memcpy(static_cast<void*>(&to), &from, sizeof(To));
  return to;
}

template <typename V>
__device__ inline V load(const void* address) {
  return same_bits<V>(*static_cast<const Word<sizeof(V)>*>(address));
}

__device__ inline uint32_t shared_address(const void* pointer) {
  return static_cast<uint32_t>(__cvta_generic_to_shared(pointer));
}

template <typename V>
__device__ inline V load_shared(uint32_t address) {
  return load<V>(__cvta_shared_to_generic(address));
}

template <typename V>
__device__ inline void store_shared(uint32_t address, V value) {
  *static_cast<V*>(__cvta_shared_to_generic(address)) = value;
}

// Loads through L1, for data that other threads of the multiprocessor will want again.
template <typename V>
__device__ inline V load_global(const void* address) {
  __builtin_assume(__isGlobal(address));
  return load<V>(address);
}

// Loads through L2 only, for data that a multiprocessor reads once, and others will read too.
template <typename V>
__device__ inline V load_once(const void* address) {
  return same_bits<V>(__ldcg(static_cast<const Word<sizeof(V)>*>(address)));
}

// Loads data that the whole chip reads once. It is cached, as a thread's loads may share sectors,
// but is the first to be evicted.
template <typename V>
__device__ inline V load_streaming(const void* address) {
  return same_bits<V>(__ldcs(static_cast<const Word<sizeof(V)>*>(address)));
}

__device__ inline void prefetch(const void* address) {
  asm volatile("prefetch.global.L2 [%0];" ::"l"(address));
}

// Prefetches into L1, where `prefetch` stops at L2.
__device__ inline void prefetch_near(const void* address) {
  asm volatile("prefetch.global.L1 [%0];" ::"l"(address));
}

// Stores a result, marked as the first to be evicted from the caches.
template <typename V>
__device__ inline void store_streaming(void* address, const V& value) {
  __stcs(static_cast<Word<sizeof(V)>*>(address), same_bits<Word<sizeof(V)>>(value));
}

// Moves the element at each index i to i ^ bits. `bits` may differ from lane to lane, and the
// elements still stay in registers.
template <typename V, int N>
__device__ inline void exchange_by_bits(V (&values)[N], int bits) {
#pragma unroll
  for (int bit = 1; bit < N; bit *= 2) {
#pragma unroll
    for (int i = 0; i < N; ++i) {
      if (i & bit) continue;
      const V low = values[i];
      const V high = values[i | bit];
      values[i] = bits & bit ? high : low;
      values[i | bit] = bits & bit ? low : high;
    }
  }
}

// Adds `part` to `total`, and gives what rounding left out, for the caller to add with the next
// part.
__device__ inline float add_keeping_rest(float& total, float part) {
  const float before = total;
  total += part;
  return isfinite(total) ? part - (total - before) : 0;
}

// The sum of `own` over the lanes before this one.
__device__ inline int sum_of_earlier_lanes(int own) {
  int through = own;
#pragma unroll
  for (int step = 1; step < kWarp; step *= 2) {
    const int other = __shfl_up_sync(kAllLanes, through, step);
    if (lane_index() >= step) through += other;
  }
  return through - own;
}

// The dispatchers call `body` with an empty value that carries a type or a constant.
template <typename T>
struct Type {
  using type = T;
};

template <typename Body>
void dispatch_dtype(DType dtype, Body&& body) {
  switch (dtype) {
    case DType::kFloat64:
      return body(Type<double>{});
    case DType::kFloat32:
      return body(Type<float>{});
    case DType::kFloat16:
      return body(Type<__half>{});
    case DType::kBFloat16:
      return body(Type<__nv_bfloat16>{});
  }
}

template <typename Body>
void dispatch_half(DType dtype, Body&& body) {
  dtype == DType::kFloat16 ? body(Type<__half>{}) : body(Type<__nv_bfloat16>{});
}

}  // namespace spmm
