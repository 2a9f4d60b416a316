// The scratch memory of a call: how much, and what lies where. Pure host code.
#pragma once

#include "kernels/csr/choice.h"

namespace spmm::csr {

// Byte offsets into one 256-byte aligned allocation.
struct Scratch {
  int64_t repacked_b = 0;
  int64_t overflowed = 0;
  // The panel layout and the partial totals overlap: only one of the two is ever read.
  int64_t panel_table = 0;
  int64_t panel_steps = 0;
  int64_t split_rows = 0;
  int64_t totals = 0;  // or the letters of the scan kernel
  int64_t bytes = 0;

  // The number of chunks where blocks or warps share rows, and else 0. Where their partial totals
  // would outgrow the output, the call runs in slabs of fewer items or columns, which reuse the
  // memory.
  int64_t chunks = 0;
  int64_t slab_items = 0;
  int64_t slab_columns = 0;
};

// The bytes that a call may take: the manual promises the output's size, plus a's, plus 32 MiB.
int64_t budget(const Problem& problem);

Scratch plan_scratch(const Problem& problem, const Choice& choice);

// The most steps per slice that keep the panel layout within the promised scratch memory.
int64_t affordable_panel_capacity(const Problem& problem, const PanelShape& shape);

}  // namespace spmm::csr
