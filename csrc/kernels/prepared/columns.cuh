// The kernels on tiles read the columns of b, which are the rows of x, in aligned vectors.
#pragma once

#include "kernels/common/launch.cuh"
#include "kernels/common/repack.h"
#include "kernels/prepared/costs.h"
#include "kernels/prepared/launch.h"

namespace spmm::prepared {

// The problem itself, or else one with a copy of b whose columns are padded with zeros.
inline csr::Problem with_aligned_columns(csr::Problem p, const Launch& launch) {
  if (has_aligned_columns(p)) return p;
  const int64_t bytes = p.width * repacked_pitch(p.inner, p.dtype) * element_bytes(p.dtype);
  const Dense copy = repack({p.b.data, 0, p.b.col_stride, p.b.row_stride}, p.dtype, 1, p.width,
                            p.inner, launch.allocate(bytes), launch.stream);
  p.b = {copy.data, 0, 1, copy.row_stride};
  return p;
}

}  // namespace spmm::prepared
