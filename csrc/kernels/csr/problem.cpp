#include "kernels/csr/problem.h"

#include <algorithm>

namespace spmm::csr {

Problem Problem::slab(int64_t first_item, int64_t items, int64_t first_column,
                      int64_t columns) const {
  Problem part = *this;
  part.batch = std::min(items, batch - first_item);
  part.width = std::min(columns, width - first_column);
  for (Indices* indices : {&part.crow, &part.col}) {
    indices->data = static_cast<const char*>(indices->data) +
                    first_item * indices->batch_stride * (indices->is_int64 ? 8 : 4);
  }
  const int64_t bytes = element_bytes(dtype);
  for (Dense* dense : {&part.values, &part.b, &part.input}) {
    if (dense->data == nullptr) continue;
    dense->data = static_cast<const char*>(dense->data) +
                  (first_item * dense->batch_stride + first_column * dense->col_stride) * bytes;
  }
  part.out = static_cast<char*>(out) +
             (first_item * out_batch_stride + first_column * out_col_stride) * bytes;
  return part;
}

}  // namespace spmm::csr
