// The selection rule; docs/spikes.md states it in words. Its thresholds are estimates. The figures
// beside them are from an H100: a calibrated 4096 x 4096 layer over nn.Linear, with 5% firing.
#include "kernels/spike/choice.h"

#include <algorithm>

#include "kernels/tile/choice.h"

namespace spmm::spike {

namespace {

// Up to this many inputs are multiplied in one slice, with at most 2.4 times SGEMM's largest error
// on an H100.
constexpr int64_t kUnslicedInputs = 4096;
// The length of a slice of the weights' largest terms. The other two terms are each under 1/128 of
// their weight, so their slices are longer.
constexpr int64_t kLargeTerms = 2048;
constexpr int64_t kSmallTerms = 32 * kLargeTerms;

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
  // The layer's best path runs at 4.52x for 16 rows in float32 and 2.13x for 64; in bfloat16, at
  // 1.86x for 4 rows, 1.44x for 8 and 1.08x for 16. The rule cannot see the firing rate: at 50%,
  // its choice in float32 falls to 0.45x the dense product. 2^18 weights are the fewest for which
  // events are expected to pay.
  const int64_t few_rows = element_bytes(p.dtype) == 2 ? 4 : 32;
  if (p.batch <= few_rows && weights >= 1 << 18 && p.weight.col_stride == 1) {
    return {Kernel::kEvents, "so few rows of spikes need only some rows of the weights"};
  }
  const double products = static_cast<double>(p.batch) * static_cast<double>(weights);
  // The call needs 1e9 multiplications, and each slice, which is a launch, 2.5e8. The tensor path
  // runs at 3.55x for 256 rows and 4.66x for 4096. It needs more rows to pay where the call has to
  // split the weights itself.
  const bool is_worth_it = products >= 1e9 && products / p.inner * kLargeTerms >= 2.5e8;
  if (terms.can_run && is_worth_it && p.batch >= (terms.are_ready ? 32 : 256)) {
    return {Kernel::kTensor, "three bfloat16 products are faster than one in float32"};
  }
  return {Kernel::kDense, "the dense product is as fast"};
}

}  // namespace spmm::spike
