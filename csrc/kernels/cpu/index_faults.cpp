// Checks CSR index arrays, and says where they first go wrong.
#include <ATen/Parallel.h>
#include <c10/util/StringUtil.h>

#include <algorithm>
#include <atomic>
#include <limits>

#include "kernels/common/indices.h"
#include "kernels/cpu/csr.h"

namespace spmm::cpu {
namespace {

constexpr int64_t kGrain = 1 << 16;  // the fewest indices that a thread is woken for; an estimate

// The first of 0..count for which `is_bad` holds, or -1. The usual case, none, is one pass that
// vectorises because it never leaves early.
template <typename Predicate>
int64_t find_bad(int64_t count, const Predicate& is_bad) {
  std::atomic<bool> found = false;
  at::parallel_for(0, count, kGrain, [&](int64_t begin, int64_t end) {
    int any = 0;
    for (int64_t i = begin; i < end; ++i) any |= static_cast<int>(is_bad(i));
    if (any != 0) found = true;
  });
  for (int64_t i = 0; found && i < count; ++i) {
    if (is_bad(i)) return i;
  }
  return -1;
}

template <typename Body>
int64_t with_array(const Indices& indices, int64_t item, const Body& body) {
  const int64_t first = item * indices.batch_stride;
  return indices.is_int64 ? body(static_cast<const int64_t*>(indices.data) + first)
                          : body(static_cast<const int32_t*>(indices.data) + first);
}

std::optional<std::string> find_in_item(const csr::Problem& p, int64_t item, bool with_columns) {
  const auto pointer = [&](int64_t row) { return index_at(p.crow, item, row); };
  if (pointer(0) != 0) return c10::str("row 0 must start at row pointer 0, but got ", pointer(0));

  const int64_t falling = with_array(p.crow, item, [&](const auto* crow) {
    return find_bad(p.rows, [crow](int64_t row) { return crow[row + 1] < crow[row]; });
  });
  if (falling >= 0) {
    return c10::str("row pointers must not decrease, but row ", falling, " runs from ",
                    pointer(falling), " to ", pointer(falling + 1));
  }
  if (pointer(p.rows) != p.nnz) {
    return c10::str("the last row pointer must be the entry count, ", p.nnz, ", but row ",
                    std::max<int64_t>(p.rows - 1, 0), " ends at ", pointer(p.rows));
  }

  if (!with_columns) return std::nullopt;
  const int64_t stray = with_array(p.col, item, [&]<typename Index>(const Index* col) {
    const auto last =
        static_cast<Index>(std::min<int64_t>(p.inner - 1, std::numeric_limits<Index>::max()));
    return find_bad(p.nnz, [col, last](int64_t i) { return (col[i] < 0) | (col[i] > last); });
  });
  if (stray < 0) return std::nullopt;
  const int64_t row = first_where(0, p.rows, [&](int64_t r) { return pointer(r + 1) > stray; });
  return c10::str("column indices must lie in [0, ", p.inner, "), but row ", row, " has column ",
                  index_at(p.col, item, stray));
}

}  // namespace

std::optional<std::string> find_index_fault(const csr::Problem& p, bool with_columns) {
  const bool shared = p.crow.batch_stride == 0 && p.col.batch_stride == 0;
  const int64_t items = shared ? std::min<int64_t>(p.batch, 1) : p.batch;
  for (int64_t item = 0; item < items; ++item) {
    if (const auto fault = find_in_item(p, item, with_columns)) {
      return shared ? *fault : c10::str(*fault, " (in matrix ", item, " of the batch)");
    }
  }
  return std::nullopt;
}

}  // namespace spmm::cpu
