// A thread takes rows of the result, and copies a line from each block of its row of blocks. The
// indices are checked first, which spares every element a search. Bound by memory.
#include "kernels/cpu/blocks.h"

#include <ATen/Parallel.h>

#include "kernels/cpu/csr.h"

namespace spmm::cpu {
namespace {

template <typename Bits, typename Index>
void copy_rows(const layouts::BlocksAsCsr& job, int64_t item, int64_t first, int64_t end) {
  const int64_t width = job.width;
  const int64_t col_stride = job.col_stride;
  const int64_t start =
      item * job.col.length + job.line_start(item, first / job.height, first % job.height);
  auto* col = static_cast<Index*>(job.col.data) + start;
  auto* values = static_cast<Bits*>(job.values.to) + start;
  for (int64_t row = first; row < end; ++row) {
    const auto* line = static_cast<const Bits*>(job.values.from) + item * job.item_stride +
                       row % job.height * job.row_stride;
    const int64_t last = job.blocks.at(item, row / job.height + 1);
    for (int64_t block = job.blocks.at(item, row / job.height); block < last; ++block) {
      const auto column = static_cast<Index>(index_at(job.block_col, item, block) * width);
      const Bits* from = line + block * job.block_stride;
      for (Index i = 0; i < width; ++i) *col++ = column + i;
      for (int64_t i = 0; i < width; ++i) *values++ = from[i * col_stride];
    }
  }
}

template <typename Bits>
auto copier(bool is_int64) {
  return is_int64 ? copy_rows<Bits, int64_t> : copy_rows<Bits, int32_t>;
}

}  // namespace

layouts::Fault blocks_as_csr(const layouts::BlocksAsCsr& job, int64_t item) {
  for (int64_t row = 0; row < job.crow.length; ++row) {
    if (const layouts::Fault fault = job.write_pointer(item, row)) return fault;
  }
  for (int64_t block = 0; block < job.blocks.entries; ++block) {
    const int64_t column = index_at(job.block_col, item, block);
    if (column < 0 || column >= job.block_columns) return "a column index is negative or too large";
  }
  const int bytes = job.values.element_bytes;
  const auto copy = (bytes == 2   ? copier<uint16_t>
                     : bytes == 4 ? copier<uint32_t>
                                  : copier<uint64_t>)(job.col.is_int64);
  const int64_t rows = job.crow.length - 1;
  at::parallel_for(0, rows, rows / (job.col.length / kLeastElements + 1) + 1,
                   [&](int64_t first, int64_t end) { copy(job, item, first, end); });
  return nullptr;
}

}  // namespace spmm::cpu
