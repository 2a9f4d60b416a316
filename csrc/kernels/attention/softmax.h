// The online softmax, on the host or the device.
#pragma once

#include <cfloat>
#include <cmath>

#include "kernels/common/types.h"

namespace spmm::attention {

// The softmax's denominator over some of a row's entries, as exp(largest) * total. Its user keeps
// the sums of the values in the same scale.
template <typename Scalar>
struct Softmax {
  // The sums become own * sums + other * those of what was added.
  struct Factors {
    Scalar own;
    Scalar other;
  };

  Scalar largest;
  Scalar total;

  // The largest score is finite even here, so that a score of -inf weighs 0 and gives no NaN.
  SPMM_HOST_DEVICE static Softmax empty() {
    return {static_cast<Scalar>(sizeof(Scalar) == 8 ? -DBL_MAX : -FLT_MAX), 0};
  }

  // A single entry is {score, 1}. One of the factors is 1, so one exponential serves.
  SPMM_HOST_DEVICE Factors add(const Softmax& other) {
    const bool is_larger = other.largest > largest;
    const Scalar less = exponential(-std::abs(other.largest - largest));
    const Factors factors{is_larger ? less : 1, is_larger ? 1 : less};
    total = factors.own * total + factors.other * other.total;
    if (is_larger) largest = other.largest;
    return factors;
  }

  // Gives the factor for the sums so far, and the weight of each entry.
  template <int N>
  SPMM_HOST_DEVICE Scalar add_entries(const Scalar (&scores)[N], Scalar (&weights)[N]) {
    const Scalar before = largest;
    for (const Scalar score : scores) largest = std::fmax(largest, score);
    const Scalar own = exponential(before - largest);
    total *= own;
    for (int i = 0; i < N; ++i) total += weights[i] = exponential(scores[i] - largest);
    return own;
  }

  // What turns the sums into the result. A row with no entries gives zeros.
  SPMM_HOST_DEVICE Scalar reciprocal() const {
#ifdef __CUDA_ARCH__
    if constexpr (sizeof(Scalar) == 4) {
      float inverse;
      asm("rcp.approx.ftz.f32 %0, %1;" : "=f"(inverse) : "f"(total));
      return total == 0 ? 0 : inverse;
    }
#endif
    return total == 0 ? 0 : 1 / total;
  }

 private:
  SPMM_HOST_DEVICE static Scalar exponential(Scalar x) {
#ifdef __CUDA_ARCH__
    // Its error grows only as the result becomes negligible.
    if constexpr (sizeof(Scalar) == 4) {
      asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(x) : "f"(x * 1.44269504f));
      return x;
    }
#endif
    return std::exp(x);
  }
};

}  // namespace spmm::attention
