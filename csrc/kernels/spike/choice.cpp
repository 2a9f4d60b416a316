// The selection rule; docs/spikes.md states it in words. Its thresholds are estimates.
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

fused::Problem fused_problem(const Problem& p) { return {p.batch, p.inner, p.width, p.weight}; }

std::optional<fused::Choice> fused_choice(const Problem& p, const Gpu& gpu, int generation) {
  // In microseconds. Splitting moves 10 bytes a weight, and stacking 4 more for each spike.
  const double weights = static_cast<double>(p.inner) * p.width;
  const auto batch = static_cast<double>(p.batch);
  const double by_cublas = 8 + (10 * weights + 4 * batch * p.inner) / 2.5e6 +
                           3 * weights * std::max(batch, 128.0) / (2.9e6 * gpu.multiprocessors);
  const auto choice = fused::choose(fused_problem(p), gpu, generation);
  return choice && choice->time < by_cublas ? choice : std::nullopt;
}

int64_t slab_rows(const Problem& p, int64_t bytes_per_row) {
  return even_slab(p.batch, bytes_per_row, 8);
}

int64_t slab_columns(const Problem& p) { return even_slab(p.width, 2 * stacked_inner(p.inner), 8); }

// At a few percent firing, 32 rows of spikes read about every weight once. An estimate.
bool copies_for_events(const Problem& p) {
  const int64_t bytes = int64_t{p.inner} * p.width * element_bytes(p.dtype);
  return p.weight.col_stride != 1 && p.batch >= 32 && bytes <= kSlabBytes;
}

Choice choose(const Problem& p, const Gpu& gpu, int generation, bool tf32) {
  const int64_t weights = int64_t{p.inner} * p.width;
  // The rule cannot see the firing rate: at 50%, events on that many rows lose to the dense
  // product. 2^18 weights are the fewest for which they are expected to pay.
  const int64_t few_rows = element_bytes(p.dtype) == 2 ? 4 : 32;
  if (p.batch <= few_rows && weights >= 1 << 18 && p.weight.col_stride == 1) {
    return {Kernel::kEvents, "so few rows of spikes need only some rows of the weights"};
  }
  const double products = static_cast<double>(p.batch) * static_cast<double>(weights);
  // The call needs 1e9 multiplications, and each slice, which is a launch, 2.5e8. It needs more
  // rows to pay where the weights are split in a pass of their own.
  const bool is_worth_it = products >= 1e9 && products / p.inner * kLargeTerms >= 2.5e8;
  if (can_stack(p, generation) && !tf32 && gpu.gains_by_terms(3) && is_worth_it &&
      p.batch >= (fused_choice(p, gpu, generation) ? 32 : 256)) {
    return {Kernel::kTensor, "three bfloat16 products are faster than one in float32"};
  }
  return {Kernel::kDense, "the dense product is as fast"};
}

// Sorting the entries by output costs about as much as four atomics for each.
Choice choose_for_sparse(const Problem& p) {
  if (p.batch <= 128) return {Kernel::kEvents, "only the rows of the weights that fire are read"};
  return {Kernel::kDense, "so many rows of spikes pay for sorting the weights by output"};
}

}  // namespace spmm::spike
