// Sums that any threads may add to in any order, with the same bits on every run.
//
// A sum is up to four 64-bit integers, each in a plane of its own, which hold the digits of its
// terms from the largest term's first bit down. A digit is so short that all terms together cannot
// overflow it. Only the planes that the terms' range needs are touched, and most terms have one
// digit that is not zero. A sum is exact unless that range passes the planes: with 2^24 terms, the
// smallest float32 would have to be under 2^-124 of the largest.
#pragma once

#include <bit>
#include <cmath>
#include <limits>

#include "kernels/common/reduction.cuh"

namespace spmm::spike {

constexpr int kPlanes = 4;

// The exponents of all the terms. Zeros at the start.
struct Range {
  static constexpr int kBias = 2048;

  int top;     // kBias plus the largest exponent
  int bottom;  // kBias less the smallest
  int has_special;

  template <typename Scalar>
  __device__ void note(Scalar term) {
    if (!isfinite(term)) {
      has_special = 1;
    } else if (term != 0) {
      const int exponent = ilogb(term);
      top = max(top, kBias + exponent);
      bottom = max(bottom, kBias - exponent);
    }
  }

  // A whole warp calls this.
  __device__ void add_to(Range* all) const {
    const Range own{warp_max(top), warp_max(bottom), warp_max(has_special)};
    if (lane_index() != 0) return;
    // Looking first spares most warps an atomic on the one address.
    if (own.top > __ldcg(&all->top)) atomicMax(&all->top, own.top);
    if (own.bottom > __ldcg(&all->bottom)) atomicMax(&all->bottom, own.bottom);
    if (own.has_special != 0) atomicMax(&all->has_special, 1);
  }
};

struct SumMemory {
  unsigned long long* words;  // kPlanes x count
  int64_t count;
  int digit_bits;

  static int64_t bytes(int64_t count) { return kPlanes * count * int64_t{sizeof(*words)}; }

  SumMemory(void* memory, int64_t sums, int64_t most_terms)
      : words(static_cast<unsigned long long*>(memory)),
        count(sums),
        digit_bits(62 - std::bit_width<uint64_t>(most_terms)) {}
};

template <typename Scalar>
class Sums {
 public:
  // The first two planes of a sum, which are loaded apart so that many can be in flight.
  struct Fetched {
    unsigned long long digits[2];
  };

  __device__ Sums(const SumMemory& memory, const Range& range)
      : m_(memory), has_special_(range.has_special != 0) {
    const int top = range.top - Range::kBias;
    const int bits = top - (Range::kBias - range.bottom) + std::numeric_limits<Scalar>::digits;
    shift_ = m_.digit_bits - top - 1;
    // Inf and NaN are flags in the last plane.
    planes_ = range.top == 0 ? 1 : min((bits - 1) / m_.digit_bits + 1, kPlanes - has_special_);
  }

  // The whole grid calls this, and then waits for itself.
  __device__ void clear() const {
    const int64_t threads = int64_t{gridDim.x} * blockDim.x;
    const int64_t words = (has_special_ ? kPlanes : planes_) * m_.count;
    for (int64_t i = blockIdx.x * blockDim.x + threadIdx.x; i < words; i += threads)
      m_.words[i] = 0;
  }

  __device__ void add(int64_t sum, Scalar term) const {
    if (!isfinite(term)) {
      atomicOr(word(kPlanes - 1, sum), (term < 0 ? 0 : kAbove) | (term > 0 ? 0 : kBelow));
      return;
    }
#pragma unroll 1
    for (int plane = 0; plane < planes_ && term != 0; ++plane) {
      const Scalar digit = trunc(scalbn(term, shift(plane)));
      if (digit == 0) continue;
      atomicAdd(word(plane, sum), static_cast<long long>(digit));
      term -= scalbn(digit, -shift(plane));
    }
  }

  __device__ Fetched fetch(int64_t sum) const {
    return {{__ldcg(word(0, sum)), planes_ > 1 ? __ldcg(word(1, sum)) : 0}};
  }

  // Gives a sum, and leaves it zero.
  __device__ Scalar take(int64_t sum, const Fetched& fetched) const {
    Scalar total = 0;
    const auto take_digits = [&](int plane, unsigned long long digits) {
      if (digits == 0) return;
      *word(plane, sum) = 0;
      total += scalbn(static_cast<Scalar>(static_cast<long long>(digits)), -shift(plane));
    };
#pragma unroll 1
    for (int plane = planes_ - 1; plane > 1; --plane) take_digits(plane, __ldcg(word(plane, sum)));
    take_digits(1, fetched.digits[1]);
    take_digits(0, fetched.digits[0]);
    if (!has_special_) return total;
    const unsigned long long flags = __ldcg(word(kPlanes - 1, sum));
    if (flags == 0) return total;
    *word(kPlanes - 1, sum) = 0;
    return (flags & kAbove ? INFINITY : 0) - (flags & kBelow ? INFINITY : 0);
  }

 private:
  static constexpr unsigned long long kAbove = 1, kBelow = 2;  // NaN is both

  __device__ int shift(int plane) const { return shift_ + plane * m_.digit_bits; }

  __device__ unsigned long long* word(int plane, int64_t sum) const {
    return m_.words + plane * m_.count + sum;
  }

  const SumMemory& m_;
  bool has_special_;
  int shift_;
  int planes_;
};

}  // namespace spmm::spike
