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

// Whether events would take about 1.5 times the dense product's time at most, even if every input
// fired. Fitted to 1800 random shapes on an H200, in microseconds.
bool events_are_safe(const Problem& p, const Gpu& gpu) {
  const int bytes = element_bytes(p.dtype);
  const double batch = real(p.batch);
  const double line = real(p.inner) * bytes, weights = line * p.width;
  const double streaming = weights / gpu.bytes();
  // One block goes through all inputs for its columns, and rows share their reads only in patches.
  const double reads = bytes == 2 ? batch : std::min(batch, 3 + batch / 14);
  const double gathering = std::max(1e-3 * line, reads * weights / (4.3e4 * gpu.multiprocessors));
  const double slowdown =
      has_vector_rows(p.weight, p.width, p.dtype) ? 1 : std::max(9.0 / bytes, 2.0);
  const double worst = 3.6 + 1.5e-5 * batch * p.width +
                       std::max(streaming, slowdown * gathering / gpu.clock_ratio());
  // Off the tensor cores, each of the first rows slows cuBLAS down.
  const double rows = bytes == 2 ? 0 : std::min(batch, 8.0);
  return worst < 1.5 * (3.5 + rows / 2 + streaming * (0.8 + rows / 9));
}

bool is_sgemm(const Problem& p, bool tf32) {
  return p.dtype == DType::kFloat32 && !tf32 && p.weight.col_stride == 1;
}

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

Patches choose_patches(const Problem& p, const Gpu& gpu) {
  Patches patches{};
  patches.down = p.batch > kLaneRows ? 2 : 1;
  const int64_t rows = ceil_div(p.batch, int64_t{kLaneRows} * patches.down);
  const int64_t lanes = ceil_div(p.width, vector_elements(p.dtype));
  patches.across = 16 / patches.down;
  while (patches.across > 4 &&
         2 * rows * ceil_div(lanes, patches.across) < 3 * int64_t{gpu.multiprocessors}) {
    patches.across /= 2;
  }
  // In what events take for a row in which all fire; measured at 4096 x 4096 on an H200.
  const double reads = 2.8 + 0.7 * real(ceil_div(p.batch, kLaneRows));
  patches.rate = reads / real(p.batch);
  return patches;
}

// At a few percent firing, 32 rows of spikes read about every weight once. An estimate.
bool copies_for_events(const Problem& p) {
  const int64_t bytes = int64_t{p.inner} * p.width * element_bytes(p.dtype);
  return p.weight.col_stride != 1 && p.batch >= 32 && bytes <= kSlabBytes;
}

// Without the copy, 3200 x 512 spikes take 1.5 to 2.6 times as long on an H200.
bool copies_for_dense(const Problem& p, bool tf32) {
  return is_sgemm(p, tf32) && p.batch >= 1024 && p.width <= 32 && p.inner >= 256 && p.inner <= 2048;
}

Choice choose(const Problem& p, const Gpu& gpu, int generation, bool tf32) {
  const int64_t weights = int64_t{p.inner} * p.width;
  const int64_t few_rows = element_bytes(p.dtype) == 2 ? 4 : 32;
  // On short sums and few weights, a launch takes longer than either product.
  const bool is_large = p.inner >= 256 && weights >= 1 << 18;
  if (p.batch <= few_rows && is_large && p.weight.col_stride == 1 && events_are_safe(p, gpu)) {
    return {Kernel::kEvents, "so few rows of spikes need only some rows of the weights"};
  }
  // On an H200, SGEMM takes up to 2.8 times as long here as with weights that lie [out, in].
  if (is_sgemm(p, tf32) && p.batch >= 2 && p.batch <= 16 && p.inner <= 4096 && p.width <= 128 &&
      p.batch * weights <= 1 << 21) {
    return {Kernel::kEvents, "cuBLAS is slow on so few rows and outputs"};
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
