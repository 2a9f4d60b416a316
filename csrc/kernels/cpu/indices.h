#pragma once

#include "kernels/common/types.h"

namespace spmm::cpu {

inline int64_t index_at(const Indices& indices, int64_t item, int64_t position) {
  const int64_t at = item * indices.batch_stride + position;
  return indices.is_int64 ? static_cast<const int64_t*>(indices.data)[at]
                          : static_cast<const int32_t*>(indices.data)[at];
}

// The first of 0..count at which `reached` holds; it must hold from there on.
template <typename Predicate>
int64_t first_where(int64_t count, const Predicate& reached) {
  int64_t low = 0;
  while (low < count) {
    const int64_t middle = low + (count - low) / 2;
    if (reached(middle)) {
      count = middle;
    } else {
      low = middle + 1;
    }
  }
  return low;
}

}  // namespace spmm::cpu
