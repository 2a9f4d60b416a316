// A tensor in any of PyTorch's sparse layouts, as the arrays of a CSR or a BSR matrix.
#pragma once

#include "ops/layouts/ops.h"

namespace spmm::ops {

inline bool has_blocks(const Tensor& a) {
  return a.layout() == at::kSparseBsr || a.layout() == at::kSparseBsc;
}

// The arrays of `a` or of its transpose, by rows. Blocks stay blocks, and entries keep their order
// within a row. On a GPU it waits only to check invariants, where PyTorch is set to.
CsrArrays by_rows(const char* op, const Tensor& a, bool transposed);

// `_transposed_pattern`.
std::vector<Tensor> transposed_pattern(const Tensor& crow, const Tensor& col, int64_t columns);

}  // namespace spmm::ops
