// Division by a number that the host knows, in a few instructions.
#pragma once

#include <cstdint>

namespace spmm {

// The divisor and every number that it divides must be below 2^31.
class Divisor {
 public:
  struct Result {
    int quotient;
    int remainder;
  };

  explicit Divisor(int64_t value = 1) : value_(static_cast<uint32_t>(value)) {
    while (int64_t{1} << shift_ < value) ++shift_;
    factor_ = static_cast<uint32_t>((uint64_t{1} << (31 + shift_)) / value_ + 1);
  }

  __device__ Result divide(uint32_t number) const {
    const uint32_t quotient = __umulhi(2 * number, factor_) >> shift_;
    return {static_cast<int>(quotient), static_cast<int>(number - quotient * value_)};
  }

 private:
  uint32_t value_;
  uint32_t factor_;
  int shift_ = 0;
};

}  // namespace spmm
