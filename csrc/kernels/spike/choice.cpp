#include "kernels/spike/choice.h"

#include <algorithm>

#include "kernels/tile/choice.h"

namespace spmm::spike {

namespace {

// Up to so many inputs take one product, with at most 2.4 times SGEMM's largest error on an H100.
constexpr int64_t kUnslicedInputs = 4096;
constexpr int64_t kLargeTerms = 2048;              // in a slice
constexpr int64_t kSmallTerms = 32 * kLargeTerms;  // each is under 1/128 of its weight

}  // namespace

int64_t slice_end(int64_t inner, int64_t begin) {
  if (inner <= kUnslicedInputs) return stacked_inner(inner);
  const int64_t first_large = 2 * round_up(inner, 8);
  if (first_large - begin > kSmallTerms) return begin + kSmallTerms;
  const int64_t end = std::max(begin, first_large) + kLargeTerms;
  return end + 8 >= stacked_inner(inner) ? stacked_inner(inner) : end;
}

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
  // Each slice is a launch, which must pay for itself. An estimate.
  const bool is_worth_it = products >= 1e9 && products / p.inner * kLargeTerms >= 2.5e8;
  if (terms.can_run && is_worth_it && p.batch >= (terms.are_ready ? 32 : 256)) {
    return {Kernel::kTensor, "three bfloat16 products are faster than one in float32"};
  }
  return {Kernel::kDense, "the dense product is as fast"};
}

}  // namespace spmm::spike
