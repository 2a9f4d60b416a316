// Threads take rows of the spikes, and add the rows of the weights that fired in float64.
#include "kernels/cpu/scatter.h"

#include <atomic>
#include <vector>

#include "kernels/cpu/fired_rows.h"
#include "kernels/cpu/watch.h"

namespace spmm::cpu {
namespace {

template <typename T>
bool multiply_row(const spike::Problem& p, const csr::Problem& weight, int64_t row,
                  std::vector<int>& fired, std::vector<double>& sums) {
  const auto spike = [&](int input) -> double {
    const int64_t place = row * p.spikes.row_stride + input * p.spikes.col_stride;
    if (p.spikes_are_bytes) return static_cast<const uint8_t*>(p.spikes.data)[place];
    return static_cast<Accumulator<T>>(static_cast<const T*>(p.spikes.data)[place]);
  };
  fired.clear();
  for (int input = 0; input < p.inner; ++input) {
    if (spike(input) != 0) fired.push_back(input);
  }
  sums.assign(p.width, 0);
  int last = -1;
  double size = 0;
  const bool is_valid =
      for_entries<T>(weight, fired, [&](int input, int64_t, int64_t to, double value) {
        if (input != last) size = spike(last = input);
        sums[to] += size * value;
      });
  const auto* bias = static_cast<const T*>(p.bias.data);
  T* out = static_cast<T*>(p.out) + row * p.width;
  for (int i = 0; i < p.width; ++i) {
    const auto added =
        bias != nullptr ? static_cast<Accumulator<T>>(bias[i * p.bias.col_stride]) : 0;
    out[i] = static_cast<T>(static_cast<Accumulator<T>>(sums[i] + added));
  }
  return is_valid;
}

}  // namespace

bool run_scatter(const spike::Problem& p, const csr::Problem& weight) {
  std::atomic<bool> is_valid = true;
  // A thread is woken for at least 2^15 inputs and outputs. An estimate.
  const int64_t grain = ceil_div(1 << 15, int64_t{p.inner} + p.width);
  watched_for(p.batch, grain, [&](int64_t begin, int64_t end, Meter& meter) {
    std::vector<int> fired;
    std::vector<double> sums;
    dispatch_element(p.dtype, [&]<typename T>(T) {
      for (int64_t row = begin; row < end; ++row) {
        if (!multiply_row<T>(p, weight, row, fired, sums)) is_valid = false;
        meter.add(int64_t{p.inner} + p.width + std::ssize(fired) * (weight.nnz / (p.inner + 1)));
      }
    });
  });
  return is_valid;
}

}  // namespace spmm::cpu
