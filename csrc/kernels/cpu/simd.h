// The two instruction sets of the CPU kernel. Arithmetic is written once, on the compiler's generic
// vectors; only what differs is here. Vectors pass by reference, whose ABI does not depend on the
// instruction set.
#pragma once

#include <c10/util/BFloat16.h>
#include <c10/util/Half.h>

#include <cstring>
#include <type_traits>

#ifdef __x86_64__
#include <immintrin.h>
#define SPMM_AVX2 __attribute__((target("avx2,fma,f16c")))
#endif

namespace spmm::cpu {

template <typename T>
using Accumulator = std::conditional_t<std::is_same_v<T, double>, double, float>;

template <typename Scalar, int kLanes>
struct VectorOf {
  // NOLINTNEXTLINE(modernize-use-using): GCC drops the attribute from a dependent alias
  typedef Scalar type __attribute__((vector_size(sizeof(Scalar) * kLanes)));
};

// kLanes elements of T, widened for accumulation.
template <typename T, int kLanes>
using Vector = typename VectorOf<Accumulator<T>, kLanes>::type;

struct Portable {
  static constexpr int kBytes = 16;

  template <int kLanes, typename T>
  static void load(Vector<T, kLanes>& to, const T* from) {
    if constexpr (std::is_floating_point_v<T>) {
      std::memcpy(&to, from, sizeof(to));
    } else {
      for (int i = 0; i < kLanes; ++i) to[i] = static_cast<float>(from[i]);
    }
  }

  template <int kLanes, typename T>
  static void store(T* to, const Vector<T, kLanes>& from) {
    if constexpr (std::is_floating_point_v<T>) {
      std::memcpy(to, &from, sizeof(from));
    } else {
      for (int i = 0; i < kLanes; ++i) to[i] = static_cast<T>(from[i]);
    }
  }
};

#ifdef SPMM_AVX2
struct Avx2 {
  static constexpr int kBytes = 32;

  static bool available() {
    return __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma");  // these imply F16C
  }

  template <int kLanes, typename T>
  SPMM_AVX2 static void load(Vector<T, kLanes>& to, const T* from) {
    if constexpr (kLanes == 8 && sizeof(T) == 2) {
      const __m128i bits = _mm_loadu_si128(reinterpret_cast<const __m128i*>(from));
      to = std::is_same_v<T, c10::Half>
               ? _mm256_cvtph_ps(bits)
               : _mm256_castsi256_ps(_mm256_slli_epi32(_mm256_cvtepu16_epi32(bits), 16));
    } else if constexpr (std::is_same_v<T, c10::Half>) {
      for (int i = 0; i < kLanes; ++i) to[i] = _cvtsh_ss(from[i].x);
    } else {
      Portable::load<kLanes>(to, from);
    }
  }

  template <int kLanes, typename T>
  SPMM_AVX2 static void store(T* to, const Vector<T, kLanes>& from) {
    if constexpr (kLanes == 8 && std::is_same_v<T, c10::Half>) {
      _mm_storeu_si128(reinterpret_cast<__m128i*>(to),
                       _mm256_cvtps_ph(from, _MM_FROUND_TO_NEAREST_INT));
    } else {
      Portable::store<kLanes>(to, from);
    }
  }
};
#endif

}  // namespace spmm::cpu
