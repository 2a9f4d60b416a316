// Where the elements lie in the copy that repack.h makes.
#pragma once

#include "kernels/common/types.h"

namespace spmm {

// The distance between rows of the copy, in elements. Rows of over 1024 bytes (an estimate) start
// on a cache line, and shorter ones on a vector.
inline int64_t repacked_pitch(int64_t width, DType dtype) {
  const int64_t bytes = width * element_bytes(dtype);
  return round_up(bytes, bytes > 1024 ? 128 : kVectorBytes) / element_bytes(dtype);
}

// In an interleaved copy, each run of this many vectors is dealt its columns in turn. Lanes that
// hold a vector each can then store single elements side by side, where whole vectors would be
// unaligned.
constexpr int kInterleavedVectors = 8;

struct VectorColumns {
  int64_t first;
  int step;
};

// Which columns a vector of an interleaved row holds: `first`, `first + step` and so on. For a
// vector past the last, `first` is the width.
SPMM_HOST_DEVICE inline VectorColumns interleaved_columns(int64_t vector, int elements,
                                                          int64_t width) {
  const int64_t run = vector & -kInterleavedVectors;
  const int64_t left = ceil_div(width, elements) - run;
  if (vector - run >= left) return {width, 1};
  return {run * elements + (vector - run),
          static_cast<int>(left < kInterleavedVectors ? left : kInterleavedVectors)};
}

}  // namespace spmm
