// Times are nanoseconds of one core, fitted on an AMD EPYC (Zen 5) with `python -m bench search`.
// The dense product is taken at its best, so a close call goes to it.
#include "kernels/cpu/activations.h"

#include <algorithm>

#include "kernels/cpu/processor.h"

namespace spmm::cpu {
namespace {

constexpr double kByte = 0.02;  // read from the last cache
constexpr double kCall = 4000;  // of an ATen operator, with its allocations

// For [rows, inner] times [inner, width].
double dense_time(DType dtype, double rows, double inner, double width) {
  const double moved = (rows * inner + inner * width + rows * width) * element_bytes(dtype);
  return kCall + kByte * moved + rows * inner * width * this_processor().product_time(dtype);
}

bool lie_by_inputs(const spike::Problem& p) { return p.width > 1 && p.weight.col_stride == 1; }

// Whether any copy would take longer than the slowest product.
bool is_tiny(const spike::Problem& p) { return real(p.batch) * p.inner * p.width < 8192; }

double dense_time(const spike::Problem& p) {
  const auto batch = real(p.batch);
  if (!widens_weights(p)) return dense_time(p.dtype, batch, p.inner, p.width);
  const double converted = batch * p.inner + real(p.inner) * p.width + batch * p.width;
  return 3 * kCall + 0.4 * converted + dense_time(DType::kFloat32, batch, p.inner, p.width);
}

// The spikes are read twice, and weights whose rows are not contiguous are copied.
double events_time(const spike::Problem& p, double fired) {
  const double spikes = real(p.batch) * p.inner;
  const double listing = p.spikes.col_stride == 1 ? 0.15 + std::min(16 * fired, 1.0) : 4;
  const double copying = p.weight.col_stride == 1 ? 0 : 3 * real(p.inner) * p.width;
  const double event = 2 + p.width * accumulator_bytes(p.dtype) * 0.015;
  const double row = 20 + p.width * (element_bytes(p.dtype) == 2 ? 1 : 0.3);
  return 2 * kCall + copying + spikes * (listing + fired * event) + real(p.batch) * row;
}

}  // namespace

Activations spikes_of(const spike::Problem& p) {
  return {p.spikes, p.batch, p.inner, p.spikes_are_bytes ? 1 : element_bytes(p.dtype)};
}

bool events_pay(const spike::Problem& p) {
  const double dense = dense_time(p);
  return events_time(p, 0) < dense && events_time(p, share_of_nonzeros(spikes_of(p))) < dense;
}

// With under 16 outputs, MKL takes 2 to 5 times as long on them.
bool transposes_weights(const spike::Problem& p) {
  const bool is_slow = this_processor().is_slow_in(p.dtype);
  if (is_tiny(p)) return false;
  if (p.width == 1) return is_slow;  // strides of 1 both ways mislead it
  // Its plain dot products in half precision are slow to start, which only a long sum makes up for.
  return (element_bytes(p.dtype) > 2 || (is_slow && p.inner >= 1024)) && lie_by_inputs(p) &&
         p.width < 16 && p.batch >= std::min(2 * p.width, 16);
}

// Without oneDNN, a product in half precision takes 8 to 150 times as long on them.
bool widens_weights(const spike::Problem& p) {
  return lie_by_inputs(p) && this_processor().is_slow_in(p.dtype) && !is_tiny(p) &&
         !transposes_weights(p);
}

bool scanning_pays(const tile::Problem& p) {
  const bool is_adjacent = p.a.row_stride == 1 || p.a.col_stride == 1;
  const double tiles = real(p.steps()) * p.strips();
  const double scanning = kCall + 12 * tiles + real(p.inner) * p.width * (is_adjacent ? 0.15 : 1);
  return 6 * scanning < dense_time(p.dtype, p.rows, p.inner, p.width);
}

std::optional<std::vector<Strip>> plan_strips(const tile::Problem& p, int64_t tile,
                                              const bool* mask) {
  const int64_t across = ceil_div(p.width, tile);
  double left = dense_time(p.dtype, p.rows, p.inner, p.width);
  std::vector<Strip> strips;
  for (int64_t column = 0; column < p.width; column += tile) {
    Strip strip{{column, column + tile}, {}};
    int64_t live = 0;
    for (int64_t row = 0; row < p.inner; row += tile) {
      if (!mask[row / tile * across + column / tile]) continue;
      live += std::min(tile, p.inner - row);
      if (strip.runs.empty() || strip.runs.back().end < row) strip.runs.push_back({row, row});
      strip.runs.back().end = row + tile;
    }
    // A product as narrow as a strip runs at about two thirds of the speed.
    const auto columns = real(std::min(tile, p.width - column));
    left -= 1.5 * (dense_time(p.dtype, p.rows, real(live), columns) - kCall);
    if (!strips.empty() && strips.back().runs == strip.runs) {
      strips.back().columns.end = strip.columns.end;
    } else {
      const bool copies = strip.runs.size() > 1;
      const double copied = copies ? real(live) * (p.rows + columns) * element_bytes(p.dtype) : 0;
      left -= (element_bytes(p.dtype) == 2 ? 12 : 4) * kCall + 0.1 * copied +
              kCall * real(std::ssize(strip.runs));
      strips.push_back(std::move(strip));
    }
    if (left < 0) return std::nullopt;
  }
  return strips;
}

}  // namespace spmm::cpu
