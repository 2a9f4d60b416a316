// BSR times a few columns on the CPU, with no conversion.
#pragma once

#include "kernels/layouts/bsr.h"

namespace spmm::cpu {

struct BlockProduct {
  DType dtype;
  layouts::Bsr a;  // its values need no alignment
  const void* b;   // column-major
  void* out;       // row-major
  int64_t inner;
  int64_t width;
};

// Whether this is faster than converting blocks of that width to CSR. An estimate.
bool takes_block_dots(int64_t block_width, int64_t columns_of_b);

// Returns false, and leaves the result undefined, if an index is bad.
bool multiply_by_block_dots(const BlockProduct& product);

}  // namespace spmm::cpu
