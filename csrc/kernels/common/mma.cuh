// Warp-wide products on the tensor cores: sums += a * b, for a 16 x 8 result.
#pragma once

#include "kernels/common/numeric.cuh"

namespace spmm {

// Loads four 8 x 8 matrices of halves from shared memory; each lane points at one row.
template <bool kTransposed>
__device__ inline uint4 load_matrices(uint32_t address) {
  uint4 r{};
#if __CUDA_ARCH__ >= 750
#define SPMM_LDMATRIX(how)                                                               \
  asm volatile("ldmatrix.sync.aligned.m8n8.x4" how ".shared.b16 {%0, %1, %2, %3}, [%4];" \
               : "=r"(r.x), "=r"(r.y), "=r"(r.z), "=r"(r.w)                              \
               : "r"(address)                                                            \
               : "memory")
  if constexpr (kTransposed) {
    SPMM_LDMATRIX(".trans");
  } else {
    SPMM_LDMATRIX("");
  }
#undef SPMM_LDMATRIX
#endif
  return r;
}

#define SPMM_MMA(shape, type)                                                \
  asm("mma.sync.aligned." shape ".row.col.f32." type "." type                \
      ".f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};" \
      : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])           \
      : "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "r"(b0), "r"(b1))

// One product sums over 16 halves, or over 8 floats taken as TF32. float16 needs sm_75 and the
// others sm_80; the host keeps older cards away.
template <typename T>
__device__ inline void mma(float (&sums)[4], uint4 a, uint32_t b0, uint32_t b1) {
#if __CUDA_ARCH__ >= 800
  if constexpr (std::is_same_v<T, __half>) {
    SPMM_MMA("m16n8k16", "f16");
  } else if constexpr (std::is_same_v<T, __nv_bfloat16>) {
    SPMM_MMA("m16n8k16", "bf16");
  } else {
    SPMM_MMA("m16n8k8", "tf32");
  }
#elif __CUDA_ARCH__ >= 750
  if constexpr (!std::is_same_v<T, __half>) __trap();
#pragma unroll
  for (const uint3 r : {uint3{a.x, a.y, b0}, uint3{a.z, a.w, b1}}) {
    asm("mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 {%0, %1, %2, %3}, {%4, %5}, {%6}, "
        "{%0, %1, %2, %3};"
        : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
        : "r"(r.x), "r"(r.y), "r"(r.z));
  }
#else
  __trap();
#endif
}

#undef SPMM_MMA

#define SPMM_SPARSE_MMA(type)                                                                    \
  asm("mma.sp::ordered_metadata.sync.aligned.m16n8k32.row.col.f32." type "." type                \
      ".f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9, %10, %11}, {%0, %1, %2, %3}, %12, %13;" \
      : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])                               \
      : "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "r"(b.x), "r"(b.y), "r"(b.z), "r"(b.w),          \
        "r"(places), "n"(kPair))

// One product sums over 32 halves, of which `a` holds two in every four. `places` says which two;
// kPair picks the pair of lanes in each quad whose `places` count. Needs sm_80.
template <typename T, int kPair>
__device__ inline void sparse_mma(float (&sums)[4], uint4 a, uint32_t places, uint4 b) {
#if __CUDA_ARCH__ >= 800
  if constexpr (std::is_same_v<T, __half>) {
    SPMM_SPARSE_MMA("f16");
  } else {
    SPMM_SPARSE_MMA("bf16");
  }
#else
  __trap();
#endif
}

#undef SPMM_SPARSE_MMA

}  // namespace spmm
