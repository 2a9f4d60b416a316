// What the CSR kernels bring into L2 as they start. It saves 3% on the real suite at 32 columns on
// an H100, and 4% with a vector.
#pragma once

#include "kernels/common/warming.cuh"
#include "kernels/csr/problem.h"

namespace spmm::csr {

// A kernel that reads `a` as it computes is held up by a prefetch of more: by 3 us at 13 MB.
constexpr int64_t kMostWarmedInPassing = 6'000'000;

// Of the first item, if `a` has at most so many bytes. A b of over 4 MB would hold up the loads
// that are needed first.
inline Warming warming_of(const Problem& p, int64_t blocks, int64_t most_bytes = INT64_MAX) {
  const auto of_indices = [](const Indices& indices, int64_t count) {
    return Warming::Array{indices.data, count * (indices.is_int64 ? 8 : 4)};
  };
  const int64_t bytes = element_bytes(p.dtype);
  if (of_indices(p.col, p.nnz).bytes + p.nnz * bytes > most_bytes) return {{}, blocks};
  const bool takes_b =
      p.b.row_stride == p.width && p.b.col_stride == 1 && p.inner <= 4'000'000 / bytes / p.width;
  return {{of_indices(p.crow, p.rows),
           of_indices(p.col, p.nnz),
           {p.values.data, p.nnz * bytes},
           {p.b.data, takes_b ? p.inner * p.width * bytes : 0}},
          blocks};
}

}  // namespace spmm::csr
