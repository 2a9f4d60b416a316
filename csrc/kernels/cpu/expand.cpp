// Writes rows of a CSR matrix with their zeros, on the CPU.
//
// Threads take equal numbers of rows. Bound by memory, and by the page faults of new scratch.
#include <algorithm>
#include <atomic>
#include <vector>

#include "kernels/cpu/kernels.h"
#include "kernels/cpu/simd.h"

namespace spmm::cpu {
namespace {

// Writes into zeros. Returns false if a column is out of range.
template <typename T>
bool expand_row(const csr::Problem& p, int64_t row, void* to) {
  const auto* values = static_cast<const T*>(p.values.data);
  const Indices col = p.col;
  const int64_t inner = p.inner;
  const int64_t begin = index_at(p.crow, row);
  const int64_t end = index_at(p.crow, row + 1);
  T* line = static_cast<T*>(to);
  bool ascends = true;
  for (int64_t entry = begin, previous = -1; entry < end; ++entry) {
    const int64_t column = index_at(col, entry);
    if (column < 0 || column >= inner) return false;
    ascends &= column > previous;
    line[previous = column] = values[entry];
  }
  if (ascends) return true;

  // Repeats add up, and are rounded once.
  std::vector<double> sums(inner);
  for (int64_t entry = begin; entry < end; ++entry) {
    sums[index_at(col, entry)] += static_cast<double>(values[entry]);
  }
  std::ranges::transform(sums, line, [](double sum) { return static_cast<Accumulator<T>>(sum); });
  return true;
}

}  // namespace

std::optional<std::string> expand(const csr::Problem& p, int64_t first, int64_t rows, void* to) {
  if (auto fault = find_index_fault(p, false)) return fault;
  const auto one_row = dispatch<Portable>(Kernel::kPortable, p.dtype,
                                          []<typename, typename T>() { return expand_row<T>; });
  const int64_t row_bytes = p.inner * element_bytes(p.dtype);
  std::atomic<bool> is_sound = true;
  at::parallel_for(0, rows, ceil_div(kLeastElements, p.inner), [&](int64_t row, int64_t end) {
    const auto line = [&](int64_t each) { return static_cast<char*>(to) + each * row_bytes; };
    while (row < end) {
      const int64_t filled = first_filled(p, first + row, first + end) - first;
      std::memset(line(row), 0, (std::min(filled + 1, end) - row) * row_bytes);
      if (filled < end && !one_row(p, first + filled, line(filled))) is_sound = false;
      row = filled + 1;
    }
  });
  return column_fault(p, is_sound);
}

}  // namespace spmm::cpu
