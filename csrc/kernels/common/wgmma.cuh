// Products by four warps together on the tensor cores of sm_90a, which run in the background:
// sums += a * b, for 64 rows of `a` in registers and a `b` in shared memory.
#pragma once

#include "kernels/common/numeric.cuh"

namespace spmm {

// Describes to `wgmma` a swizzled `b` with lines of 64 or 128 bytes. If the lines do not run along
// k, `next_bytes` is the distance to those that continue them.
__device__ inline uint64_t matrix_descriptor(uint32_t base, int offset, int line_bytes,
                                             int next_bytes) {
  const uint32_t low = (base >> 4 & 0x3fff) + ((offset >> 4) + (next_bytes >> 4 << 16));
  const uint32_t high = 8 * line_bytes >> 4 | (line_bytes == 128 ? 1u : 2u) << 30;
  return uint64_t{high} << 32 | low;
}

#define SPMM_FOUR(i) "+f"(sums[i]), "+f"(sums[i + 1]), "+f"(sums[i + 2]), "+f"(sums[i + 3])
#define SPMM_SIXTEEN(i) SPMM_FOUR(i), SPMM_FOUR(i + 4), SPMM_FOUR(i + 8), SPMM_FOUR(i + 12)
#define SPMM_INPUTS(...) "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "l"(b), __VA_ARGS__
#define SPMM_16 "%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15"
#define SPMM_32 \
  SPMM_16 ", %16, %17, %18, %19, %20, %21, %22, %23, %24, %25, %26, %27, %28, %29, %30, %31"
#define SPMM_64                                                                      \
  SPMM_32                                                                            \
  ", %32, %33, %34, %35, %36, %37, %38, %39, %40, %41, %42, %43, %44, %45, %46, %47" \
  ", %48, %49, %50, %51, %52, %53, %54, %55, %56, %57, %58, %59, %60, %61, %62, %63"
// `end` gives the operands after `b`, from the numbers of the two inputs that end the list.
#define SPMM_WGMMA(form, kind, end, ...)                                                 \
  static_assert(kSums == 16 || kSums == 32 || kSums == 64);                              \
  if constexpr (kSums == 16) {                                                           \
    asm volatile("wgmma.mma_async" form ".sync.aligned.m64n32" kind "{" SPMM_16          \
                 "}, {%16, %17, %18, %19}, %20, " end("%21", "%22")                      \
                 : SPMM_SIXTEEN(0)                                                       \
                 : SPMM_INPUTS(__VA_ARGS__));                                            \
  } else if constexpr (kSums == 32) {                                                    \
    asm volatile("wgmma.mma_async" form ".sync.aligned.m64n64" kind "{" SPMM_32          \
                 "}, {%32, %33, %34, %35}, %36, " end("%37", "%38")                      \
                 : SPMM_SIXTEEN(0), SPMM_SIXTEEN(16)                                     \
                 : SPMM_INPUTS(__VA_ARGS__));                                            \
  } else {                                                                               \
    asm volatile("wgmma.mma_async" form ".sync.aligned.m64n128" kind "{" SPMM_64         \
                 "}, {%64, %65, %66, %67}, %68, " end("%69", "%70")                      \
                 : SPMM_SIXTEEN(0), SPMM_SIXTEEN(16), SPMM_SIXTEEN(32), SPMM_SIXTEEN(48) \
                 : SPMM_INPUTS(__VA_ARGS__));                                            \
  }
#define SPMM_HALVES(adds, transposes) adds ", 1, 1, " transposes ";"
#define SPMM_FLOATS(adds, transposes) adds ", 1, 1;"
#define SPMM_SPARSE(places, pair) places ", " pair ", 1, 1, 1, 0;"

// One product sums over 16 halves, or over 8 floats taken as TF32. Each warp's `a`, and each eight
// columns of its sums, are spread over the lanes as for `mma`. Without kAdds the sums are replaced.
template <typename T, bool kAlongK, bool kAdds = true, int kSums>
__device__ inline void wgmma(float (&sums)[kSums], uint4 a, uint64_t b) {
  static_assert(kAlongK || sizeof(T) == 2);
  if constexpr (std::is_same_v<T, __half>) {
    SPMM_WGMMA("", "k16.f32.f16.f16 ", SPMM_HALVES, "n"(int{kAdds}), "n"(int{!kAlongK}))
  } else if constexpr (std::is_same_v<T, __nv_bfloat16>) {
    SPMM_WGMMA("", "k16.f32.bf16.bf16 ", SPMM_HALVES, "n"(int{kAdds}), "n"(int{!kAlongK}))
  } else {
    SPMM_WGMMA("", "k8.f32.tf32.tf32 ", SPMM_FLOATS, "n"(int{kAdds}), "n"(0))
  }
}

// One product sums over 32 halves of a `b` whose lines run along k. Each warp's `a` and `places`
// are as for `sparse_mma`.
template <typename T, int kPair, int kSums>
__device__ inline void sparse_wgmma(float (&sums)[kSums], uint4 a, uint32_t places, uint64_t b) {
  if constexpr (std::is_same_v<T, __half>) {
    SPMM_WGMMA(".sp", "k32.f32.f16.f16 ", SPMM_SPARSE, "r"(places), "n"(kPair))
  } else {
    SPMM_WGMMA(".sp", "k32.f32.bf16.bf16 ", SPMM_SPARSE, "r"(places), "n"(kPair))
  }
}

#define SPMM_SHARED(kind)                                                               \
  asm volatile("wgmma.mma_async.sync.aligned.m64n64k16.f32." kind "." kind " {" SPMM_32 \
               "}, %32, %33, 1, 1, 1, 0, 1;"                                            \
               : SPMM_SIXTEEN(0), SPMM_SIXTEEN(16)                                      \
               : "l"(a), "l"(b))

// One product sums over 16 halves, with `a` in shared memory too. Its lines run along k, and those
// of `b` do not.
template <typename T>
__device__ inline void shared_wgmma(float (&sums)[32], uint64_t a, uint64_t b) {
  if constexpr (std::is_same_v<T, __half>) {
    SPMM_SHARED("f16");
  } else {
    SPMM_SHARED("bf16");
  }
}

#undef SPMM_SHARED
#undef SPMM_SPARSE
#undef SPMM_FLOATS
#undef SPMM_HALVES
#undef SPMM_WGMMA
#undef SPMM_64
#undef SPMM_32
#undef SPMM_16
#undef SPMM_INPUTS
#undef SPMM_SIXTEEN
#undef SPMM_FOUR

// Keeps the compiler from moving other uses of the sums in among the products.
template <int N>
__device__ inline void hold(float (&sums)[N]) {
#pragma unroll
  for (float& sum : sums) asm volatile("" : "+f"(sum)::"memory");
}

template <int N>
__device__ inline void begin_products(float (&sums)[N]) {
  hold(sums);
  asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
}

__device__ inline void commit_products() {
  asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
}

template <int N>
__device__ inline void await_products(float (&sums)[N]) {
  asm volatile("wgmma.wait_group.sync.aligned 0;" ::: "memory");
  hold(sums);
}

// Stores four 8 x 8 matrices of halves, spread over the lanes as sums are, to shared memory; each
// lane points at a row.
template <bool kTransposed>
__device__ inline void store_matrices(uint32_t address, uint4 r) {
#define SPMM_STMATRIX(how)                                           \
  asm volatile("stmatrix.sync.aligned.m8n8.x4" how                   \
               ".shared.b16 [%0], {%1, %2, %3, %4};" ::"r"(address), \
               "r"(r.x), "r"(r.y), "r"(r.z), "r"(r.w)                \
               : "memory")
  if constexpr (kTransposed) {
    SPMM_STMATRIX(".trans");
  } else {
    SPMM_STMATRIX("");
  }
#undef SPMM_STMATRIX
}

// A thread must call this between its plain stores to shared memory and the barrier that hands them
// to `wgmma`.
__device__ inline void publish_to_products() {
  asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
}

}  // namespace spmm
