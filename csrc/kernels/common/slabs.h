// The bound on scratch memory, and how an operand that exceeds it is cut. Pure host code.
#pragma once

#include <algorithm>

#include "kernels/common/types.h"

namespace spmm {

// The most that a call takes for one expanded, converted or split operand.
constexpr int64_t kSlabBytes = int64_t{128} << 20;

// The lines of each slab. Slabs are as few and as equal as can be, in multiples of `unit` lines.
inline int64_t even_slab(int64_t lines, int64_t line_bytes, int unit) {
  const int64_t most =
      std::max<int64_t>(kSlabBytes / std::max<int64_t>(line_bytes, 1) / unit, 1) * unit;
  return lines <= most ? lines : round_up(ceil_div(lines, ceil_div(lines, most)), unit);
}

}  // namespace spmm
