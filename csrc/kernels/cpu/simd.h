// The instruction sets of the CPU kernels. Arithmetic is written once, on the compiler's generic
// vectors; only what differs is here. Vectors pass by reference, whose ABI does not depend on the
// instruction set.
#pragma once

#include <c10/util/BFloat16.h>
#include <c10/util/Half.h>

#include <cstring>
#include <type_traits>

#include "kernels/common/types.h"
#include "kernels/cpu/processor.h"

#ifdef __x86_64__
#include <immintrin.h>
#define SPMM_AVX2 __attribute__((target("avx2,fma,f16c")))
#define SPMM_AVX512 __attribute__((target("avx512f,avx512vl,avx2,fma,f16c")))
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

// Calls `body` with a value of the element's type.
template <typename Body>
auto dispatch_element(DType dtype, const Body& body) {
  if (dtype == DType::kFloat64) return body(double{});
  if (dtype == DType::kFloat32) return body(float{});
  return dtype == DType::kFloat16 ? body(c10::Half{}) : body(c10::BFloat16{});
}

// The address may lie past the end of the array.
template <typename T>
void prefetch(const T* from, int64_t ahead) {
  const uintptr_t address = reinterpret_cast<uintptr_t>(from) + ahead * sizeof(T);
  __builtin_prefetch(reinterpret_cast<const void*>(address));  // NOLINT(performance-no-int-to-ptr)
}

struct Portable {
  static constexpr int kBytes = vector_bytes(Kernel::kPortable);

  // `flatten` inlines the generic code here, where it takes on the function's instruction set.
  template <typename Body>
  __attribute__((flatten, noinline)) static auto run(const Body& body) {
    return body();
  }

  template <int kCount, typename Unsigned>
  static bool any_above(const Unsigned* from, Unsigned limit) {
    bool any = false;
    for (int i = 0; i < kCount; ++i) any |= from[i] > limit;
    return any;
  }

  // A lane of a mask is held in memory as a Flag, which is 0 or -1.
  template <typename Word>
  using Flag = Word;

  template <typename Words, typename Word>
  static void load_mask(Words& to, const Word* from) {
    std::memcpy(&to, from, sizeof(to));
  }

  // In each 16 bytes, `first` gets the sums of its own adjacent lanes, then those of `second`.
  template <typename V>
  static void add_pairs(V& first, const V& second) {
    if constexpr (sizeof(first[0]) == 8) {
      first = V{first[0], second[0]} + V{first[1], second[1]};
    } else {
      first =
          V{first[0], first[2], second[0], second[2]} + V{first[1], first[3], second[1], second[3]};
    }
  }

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
  static constexpr int kBytes = vector_bytes(Kernel::kAvx2);

  template <typename Body>
  SPMM_AVX2 __attribute__((flatten, noinline)) static auto run(const Body& body) {
    return body();
  }

  template <int kCount, typename Unsigned>
  SPMM_AVX2 static bool any_above(const Unsigned* from, Unsigned limit) {
    constexpr int kLanes = kBytes / sizeof(Unsigned);
    if constexpr (kCount < kLanes) return Portable::any_above<kCount>(from, limit);
    __m256i any{};
    for (int i = 0; i + kLanes <= kCount; i += kLanes) {
      typename VectorOf<Unsigned, kLanes>::type part;
      std::memcpy(&part, from + i, sizeof(part));
      any |= reinterpret_cast<__m256i>(part > limit);
    }
    return _mm256_movemask_epi8(any) != 0;
  }

  template <typename Word>
  using Flag = int8_t;

  template <typename Words>
  SPMM_AVX2 static void load_mask(Words& to, const int8_t* from) {
    int64_t bytes = 0;
    std::memcpy(&bytes, from, sizeof(to) / sizeof(to[0]));
    const __m128i narrow = _mm_cvtsi64_si128(bytes);
    to = reinterpret_cast<Words>(sizeof(to[0]) == 8 ? _mm256_cvtepi8_epi64(narrow)
                                                    : _mm256_cvtepi8_epi32(narrow));
  }

  template <typename V>
  SPMM_AVX2 static void add_pairs(V& first, const V& second) {
    if constexpr (sizeof(first[0]) == 8) {
      first = _mm256_unpacklo_pd(first, second) + _mm256_unpackhi_pd(first, second);
    } else {
      first = _mm256_shuffle_ps(first, second, 0x88) + _mm256_shuffle_ps(first, second, 0xdd);
    }
  }

  template <int kLanes, typename T>
  SPMM_AVX2 static void load(Vector<T, kLanes>& to, const T* from) {
    if constexpr (kLanes == 8 && sizeof(T) == 2) {
      const __m128i bits = _mm_loadu_si128(reinterpret_cast<const __m128i*>(from));
      to = std::is_same_v<T, c10::Half>
               ? _mm256_cvtph_ps(bits)
               : _mm256_castsi256_ps(_mm256_slli_epi32(_mm256_cvtepu16_epi32(bits), 16));
    } else if constexpr (kLanes == 4 && sizeof(T) == 2) {
      const __m128i bits = _mm_loadl_epi64(reinterpret_cast<const __m128i*>(from));
      to = std::is_same_v<T, c10::Half> ? _mm_cvtph_ps(bits)
                                        : _mm_castsi128_ps(_mm_unpacklo_epi16(__m128i{}, bits));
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
    } else if constexpr (kLanes == 4 && std::is_same_v<T, c10::Half>) {
      _mm_storel_epi64(reinterpret_cast<__m128i*>(to),
                       _mm_cvtps_ph(from, _MM_FROUND_TO_NEAREST_INT));
    } else {
      Portable::store<kLanes>(to, from);
    }
  }
};

struct Avx512 : Avx2 {
  static constexpr int kBytes = vector_bytes(Kernel::kAvx512);

  template <typename Body>
  SPMM_AVX512 __attribute__((flatten, noinline)) static auto run(const Body& body) {
    return body();
  }
};
#else
using Avx2 = Portable;
using Avx512 = Portable;
#endif

// Calls `body` with a constant for the bytes of a vector, inlined into code for AVX2 where there is
// that. It has no fused multiply-add, so the bits are the same either way.
#ifdef SPMM_AVX2
template <typename Body>
__attribute__((target("avx2"), flatten, noinline)) auto run_unfused_avx2(const Body& body) {
  return body(std::integral_constant<int, Avx2::kBytes>{});
}
#endif

template <typename Body>
auto run_unfused(const Body& body) {
#ifdef SPMM_AVX2
  if (this_processor().widest != Kernel::kPortable) return run_unfused_avx2(body);
#endif
  return Portable::run([&] { return body(std::integral_constant<int, Portable::kBytes>{}); });
}

// Calls `body.operator()<Isa, T>()` for the kernel's instruction set and the dtype's elements. Code
// that gains nothing from AVX-512 names Avx2 as its widest.
template <typename Widest, typename Body>
auto dispatch(Kernel kernel, DType dtype, const Body& body) {
  const auto with_elements = [&]<typename Isa>(Isa) {
    return dispatch_element(dtype,
                            [&]<typename T>(T) { return body.template operator()<Isa, T>(); });
  };
  if (kernel == Kernel::kAvx512) return with_elements(Widest{});
  return kernel == Kernel::kAvx2 ? with_elements(Avx2{}) : with_elements(Portable{});
}

}  // namespace spmm::cpu
