// One CSR matrix in tensors, and rearrangements of it that work on any device.
#pragma once

#include "kernels/spgemm/problem.h"
#include "ops/common/operator.h"

namespace spmm::ops {

// The arrays are contiguous. A pattern has no values.
struct Sparse {
  Tensor crow{};
  Tensor col{};
  Tensor values{};
  int64_t columns = 0;

  int64_t rows() const { return crow.numel() - 1; }
  int64_t nnz() const { return col.numel(); }
  spgemm::Matrix view() const;
};

// These need valid indices. The first two keep repeats, give sorted rows, and do not wait.
Sparse transposed(const Sparse& m);
Sparse with_sorted_rows(const Sparse& m);

// Drops the repeated columns of a pattern whose rows are sorted.
Sparse without_repeats(const Sparse& pattern);

// Drops entries in place, a stretch at a time, so that little more memory is needed. `keep` gives a
// bool for each entry of the stretch that has a start and a length.
void keep_entries(Sparse& m, const std::function<Tensor(int64_t, int64_t)>& keep);

}  // namespace spmm::ops
