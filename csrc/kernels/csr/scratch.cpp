#include "kernels/csr/scratch.h"

#include <algorithm>

#include "kernels/common/repacked.h"
#include "kernels/csr/dense_shapes.h"
#include "kernels/csr/partials.h"

namespace spmm::csr {
namespace {

constexpr int64_t kAlignment = 256;
constexpr int64_t kMaxGrid = 65535;  // items, and panels of columns, in one launch

}  // namespace

// 4 MiB are kept back for rounding.
int64_t budget(const Problem& p) {
  const int64_t bytes = element_bytes(p.dtype);
  return p.batch * p.rows * p.width * bytes + p.nnz * (bytes + 4) + (int64_t{28} << 20);
}

int64_t affordable_panel_capacity(const Problem& p, const PanelShape& shape) {
  const int64_t per_slice =
      budget(p) / ceil_div(p.rows, kSliceRows) - shape.table_words() * int64_t{4};
  return per_slice / panel_step_bytes(p.dtype) - 1;
}

Scratch plan_scratch(const Problem& p, const Choice& choice) {
  Scratch scratch;
  int64_t end = 0;
  const auto take = [&](int64_t bytes) {
    const int64_t offset = end;
    end += round_up(bytes, kAlignment);
    scratch.bytes = std::max(scratch.bytes, end);
    return offset;
  };

  if (choice.repack) {
    const int64_t items = p.b.batch_stride == 0 ? 1 : p.batch;
    scratch.repacked_b = take(items * (choice.expands() ? blas_inner(p) : p.inner) *
                              repacked_pitch(p.width, p.dtype) * element_bytes(p.dtype));
  }

  scratch.slab_items = std::min(p.batch, kMaxGrid);
  const int64_t panel = int64_t{choice.vector} * choice.across;
  scratch.slab_columns = std::min(round_up(p.width, choice.vector), kMaxGrid * panel);
  if (choice.kernel == Kernel::kPanel) {
    if (!p.shares_a()) scratch.slab_items = 1;
    scratch.overflowed = take(sizeof(unsigned));
    const int64_t slices = ceil_div(p.rows, kSliceRows);
    scratch.panel_table = take(slices * choice.panel.table_words() * 4);
    scratch.panel_steps = take(slices * choice.panel.stored_steps() * panel_step_bytes(p.dtype));
    end = scratch.panel_table;
  }

  const bool is_scan = choice.kernel == Kernel::kScan;
  const int64_t work = choice.kernel == Kernel::kPlanned             ? p.plan.pieces
                       : is_scan || choice.kernel == Kernel::kStream ? p.nnz + p.rows
                                                                     : p.nnz;
  if (choice.chunk == 0 || work == 0) return scratch;
  scratch.chunks = ceil_div(work, choice.chunk - choice.overlap);
  const int64_t column_bytes =
      scratch.chunks * (is_scan ? kVectorBytes : 2 * accumulator_bytes(p.dtype));
  const int64_t list_bytes = is_scan ? 0 : scratch.chunks * int64_t{sizeof(SplitRow)};
  const int64_t affordable = (budget(p) - list_bytes) / column_bytes / panel * panel;
  scratch.slab_columns = std::min(scratch.slab_columns, std::max(affordable, panel));
  const int64_t item_bytes = list_bytes + scratch.slab_columns * column_bytes;
  scratch.slab_items = std::clamp<int64_t>(budget(p) / item_bytes, 1, scratch.slab_items);
  scratch.split_rows = take(scratch.slab_items * list_bytes);
  scratch.totals = take(scratch.slab_items * scratch.slab_columns * column_bytes);
  return scratch;
}

}  // namespace spmm::csr
