#include "kernels/spike/choice.h"

#include "kernels/tile/choice.h"

namespace spmm::spike {

bool can_stack(const Problem& p, int generation) {
  return p.dtype == DType::kFloat32 && p.inner > 0 && p.width > 0 &&
         stacked_inner(p.inner) < tile::kMaxSize && generation >= tile::kAmpere;
}

Choice choose(const Problem& p, Terms terms) {
  const int64_t weights = int64_t{p.inner} * p.width;
  const int64_t few_rows = element_bytes(p.dtype) == 2 ? 4 : 32;
  if (p.batch <= few_rows && weights >= 1 << 18 && p.weight.col_stride == 1) {
    return {Kernel::kEvents, "so few rows of spikes need only some rows of the weights"};
  }
  const double products = static_cast<double>(p.batch) * static_cast<double>(weights);
  if (terms.can_run && products >= 1e9 && p.batch >= (terms.are_ready ? 32 : 256)) {
    return {Kernel::kTensor, "three bfloat16 products are faster than one in float32"};
  }
  return {Kernel::kDense, "the dense product is as fast"};
}

}  // namespace spmm::spike
