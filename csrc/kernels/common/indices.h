// Reading and searching arrays of either index type, on the host or the device.
#pragma once

#include "kernels/common/types.h"

namespace spmm {

SPMM_HOST_DEVICE inline int64_t index_at(const Indices& indices, int64_t position) {
  return indices.is_int64 ? static_cast<const int64_t*>(indices.data)[position]
                          : static_cast<const int32_t*>(indices.data)[position];
}

SPMM_HOST_DEVICE inline int64_t index_at(const Indices& indices, int64_t item, int64_t position) {
  return index_at(indices, item * indices.batch_stride + position);
}

// The first position in [begin, end) at which `reached` holds, or `end`. It must hold from there
// on.
template <typename Predicate>
SPMM_HOST_DEVICE int64_t first_where(int64_t begin, int64_t end, const Predicate& reached) {
  while (begin < end) {
    const int64_t middle = begin + ((end - begin) >> 1);
    if (reached(middle)) {
      end = middle;
    } else {
      begin = middle + 1;
    }
  }
  return begin;
}

// The first position in [begin, end) whose index is at least `wanted`, or `end`. That range must be
// sorted.
SPMM_HOST_DEVICE inline int64_t first_at_least(const Indices& indices, int64_t begin, int64_t end,
                                               int64_t wanted) {
  return first_where(begin, end, [&](int64_t at) { return index_at(indices, at) >= wanted; });
}

}  // namespace spmm
