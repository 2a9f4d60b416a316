#include "kernels/tile/problem.h"

namespace spmm::tile {
namespace {

struct Axis {
  int64_t size;
  int64_t stride;
};

Operand operand(const void* data, DType dtype, Axis k, Axis outer) {
  const bool along_k = k.stride == 1 || (outer.stride != 1 && k.stride < outer.stride);
  const Axis along = along_k ? k : outer;
  const Axis across = along_k ? outer : k;
  return {
      {data, element_bytes(dtype), along.size, across.size, across.stride}, along.stride, along_k};
}

}  // namespace

Operand w_operand(const Problem& p) {
  return operand(p.w.data, p.dtype, {p.inner, p.w.col_stride}, {p.rows, p.w.row_stride});
}

Operand a_operand(const Problem& p) {
  const bool packed = p.strip_starts != nullptr;
  return operand(p.a.data, p.dtype, {packed ? kBlock : p.inner, p.a.row_stride},
                 {packed ? p.packed_columns : p.width, p.a.col_stride});
}

}  // namespace spmm::tile
