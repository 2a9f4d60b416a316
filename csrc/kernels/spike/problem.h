#pragma once

#include "kernels/common/types.h"

namespace spmm::spike {

// out = activation(spikes @ weight + bias), with `out` contiguous.
struct Problem {
  DType dtype = DType::kFloat32;
  bool spikes_are_bytes = false;  // bool or uint8; otherwise the spikes have `dtype`
  int64_t batch = 0;
  int inner = 0;  // K
  int width = 0;  // N

  Dense spikes;  // batch x inner
  Dense weight;  // inner x width
  Dense bias;    // one row; may have no data
  Activation activation = Activation::kNone;
  void* out = nullptr;  // batch x width
};

}  // namespace spmm::spike
