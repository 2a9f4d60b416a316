#pragma once

#include "kernels/common/numeric.cuh"
#include "kernels/tile/choice.h"

namespace spmm::tile {

// Calls `body` with the Type of the element and two constants: the arithmetic, and whether the
// lines of w run along k.
template <typename Body>
void dispatch_multiplier(DType dtype, Math math, bool w_along_k, Body&& body) {
  dispatch_dtype(dtype, [&]<typename T>(Type<T> type) {
    const auto with = [&](auto constant) {
      if (w_along_k) return body(type, constant, std::true_type{});
      return body(type, constant, std::false_type{});
    };
    if constexpr (sizeof(T) == 4) {
      if (math == Math::kSplit) return with(std::integral_constant<Math, Math::kSplit>{});
    }
    if constexpr (sizeof(T) <= 4) {
      if (math == Math::kFma) return with(std::integral_constant<Math, Math::kFma>{});
      with(std::integral_constant<Math, Math::kTensor>{});
    }
  });
}

}  // namespace spmm::tile
