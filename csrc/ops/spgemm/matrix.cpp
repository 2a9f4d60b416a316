#include "ops/spgemm/matrix.h"

#include <ATen/ops/arange.h>
#include <ATen/ops/searchsorted.h>

namespace spmm::ops {
namespace {

constexpr int64_t kStretch = 1 << 21;

// 0, 1, ..., count - 1, in a dtype that also holds what `like` does.
Tensor counting(int64_t count, const Tensor& like) {
  return at::arange(count,
                    like.options().dtype(count > INT32_MAX ? at::kLong : like.scalar_type()));
}

Tensor entry_rows(const Sparse& m) {
  return at::searchsorted(m.crow.narrow(0, 1, m.rows()), counting(m.nnz(), m.crow),
                          /*out_int32=*/m.rows() < INT32_MAX, /*right=*/true);
}

Tensor gathered(const Tensor& array, const Tensor& order) {
  return array.defined() ? array.index_select(0, order) : array;
}

}  // namespace

spgemm::Matrix Sparse::view() const {
  if (!crow.defined()) return {};
  return {indices_of(crow), indices_of(col), values.defined() ? values.const_data_ptr() : nullptr,
          rows(),           columns,         nnz()};
}

Sparse transposed(const Sparse& m) {
  const auto [lines, order] = m.col.sort(/*stable=*/std::optional(true));
  return {at::searchsorted(lines, counting(m.columns + 1, lines), m.nnz() < INT32_MAX),
          gathered(entry_rows(m), order), gathered(m.values, order), m.rows()};
}

Sparse with_sorted_rows(const Sparse& m) {
  Tensor order = m.col.argsort(/*stable=*/true, 0);
  order = gathered(order, gathered(entry_rows(m), order).argsort(/*stable=*/true, 0));
  return {m.crow, gathered(m.col, order), gathered(m.values, order), m.columns};
}

Sparse without_repeats(const Sparse& pattern) {
  const Tensor rows = entry_rows(pattern);
  const Tensor differs = pattern.col.ne(pattern.col.roll(1)).logical_or_(rows.ne(rows.roll(1)));
  differs.slice(0, 0, 1).fill_(true);
  Sparse copy{pattern.crow.clone(), pattern.col.clone(), {}, pattern.columns};
  keep_entries(copy,
               [&](int64_t start, int64_t length) { return differs.narrow(0, start, length); });
  return copy;
}

void keep_entries(Sparse& m, const std::function<Tensor(int64_t, int64_t)>& keep) {
  const int64_t nnz = m.nnz();
  // Row pointers in (start, start + kStretch] are renewed with that stretch.
  Tensor first_rows;
  if (nnz > kStretch) {
    const Tensor starts = at::arange(0, nnz, kStretch, m.crow.options());
    first_rows = at::searchsorted(m.crow, starts, /*out_int32=*/false, /*right=*/true).cpu();
  }
  const auto first_row = [&](int64_t start) {
    if (start >= nnz) return m.rows() + 1;
    return start == 0 ? 0 : first_rows.const_data_ptr<int64_t>()[start / kStretch];
  };

  int64_t kept = 0;
  for (int64_t start = 0; start < nnz; start += kStretch) {
    const int64_t length = std::min(kStretch, nnz - start);
    const Tensor places = keep(start, length).nonzero().view(-1);
    if (kept + places.numel() != start + length) {
      for (const Tensor* array : {&m.col, &m.values}) {
        if (!array->defined()) continue;
        array->narrow(0, kept, places.numel())
            .copy_(gathered(array->narrow(0, start, length), places));
      }
      const Tensor pointers = m.crow.slice(0, first_row(start), first_row(start + kStretch));
      pointers.copy_(at::searchsorted(places, pointers.to(at::kLong).sub(start)).add_(kept));
    }
    kept += places.numel();
  }
  if (kept == nnz) return;
  for (Tensor* array : {&m.col, &m.values}) {
    if (!array->defined()) continue;
    // A result may hold on to a little more memory than it needs, rather than be there twice.
    array->resize_({kept});
    if (kept < nnz - nnz / 8) *array = array->clone();
  }
}

}  // namespace spmm::ops
