#include "kernels/prepared/choice.h"

#include <algorithm>
#include <cmath>

namespace spmm::prepared {
namespace {

// A layout must save this share of some product's time.
constexpr double kLeastGain = 0.01;

// The steps of the cost models lie at these widths or between them.
constexpr int64_t kWidths[] = {1,  2,   3,   4,   5,   8,   9,   16,   24,   32,   48,   64,
                               96, 128, 192, 256, 384, 512, 768, 1024, 2048, 4096, 16384};

// Stands for any aligned operand; the cost models never read through a pointer.
alignas(kVectorBytes) constexpr char kAnyData[1] = {};

struct Trial {
  csr::Problem problem;
  Device device;
};

// The forms that products of one width take: `a @ b`, its maximum, and a linear layer with and
// without a bias; in float32, with and without TF32.
void add_trials(csr::Problem p, Device device, int64_t width, std::vector<Trial>& trials) {
  p.width = width;
  p.crow.data = kAnyData;
  p.b = {kAnyData, 0, width, 1};
  p.out_row_stride = width;
  csr::Problem maximum = p;
  maximum.reduce = Reduce::kMax;
  trials.push_back({maximum, device});

  csr::Problem linear = p;
  linear.b = {kAnyData, 0, 1, p.inner};
  if (width > 1) linear.out_row_stride = 1;
  if (width > 1) linear.out_col_stride = p.rows;
  csr::Problem biased = linear;
  biased.input = {kAnyData, 0, 1, 0};
  for (const bool tf32 : {false, true}) {
    if (tf32 && !(device.gpu && p.dtype == DType::kFloat32)) break;
    device.tf32 = tf32;
    for (const csr::Problem& each : {p, linear, biased}) trials.push_back({each, device});
  }
}

}  // namespace

Choice choose(const csr::Problem& problem, std::span<const Held> held, const Device& device) {
  Choice best{.weighted_time = INFINITY};
  for (const Held& each : held) {
    const Product product{problem, each.packed, device};
    for (const Path& path : each.layout->paths) {
      if (!path.can_run(product)) continue;
      const double time = path.expected_time(product) * path.weight;
      if (best.path == nullptr || time < best.weighted_time) best = {&each, &path, time};
    }
  }
  return best;
}

std::vector<const Layout*> worth_holding(const csr::Problem& matrix, std::vector<Held> candidates,
                                         const Device& device, std::optional<int64_t> width) {
  std::vector<Trial> trials;
  if (width) add_trials(matrix, device, *width, trials);
  for (const int64_t each : width ? std::span<const int64_t>() : kWidths) {
    add_trials(matrix, device, each, trials);
  }
  std::vector<std::vector<double>> times;  // by candidate, then by trial
  for (Held& candidate : candidates) {
    candidate.packed.parts.fill(kAnyData);
    std::vector<double>& own = times.emplace_back();
    for (const auto& [problem, on] : trials) {
      own.push_back(choose(problem, {&candidate, 1}, on).weighted_time);
    }
  }

  // Each in turn is dropped if the ones that remain do about as well.
  std::vector<const Layout*> kept;
  for (size_t i = 0; i < candidates.size(); ++i) {
    bool is_needed = i == 0;
    for (size_t trial = 0; trial < trials.size() && !is_needed; ++trial) {
      double others = INFINITY;
      for (size_t j = 0; j < candidates.size(); ++j) {
        if (j != i) others = std::min(others, times[j][trial]);
      }
      is_needed = times[i][trial] < (1 - kLeastGain) * others;
    }
    if (is_needed) kept.push_back(candidates[i].layout);
    if (!is_needed) std::ranges::fill(times[i], INFINITY);
  }
  return kept;
}

}  // namespace spmm::prepared
