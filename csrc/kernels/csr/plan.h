// What is known of a matrix that was prepared. Kernels still take each row's entries from the row
// pointers, and check what a plan says of them. So a plan is right for any matrix with as many
// rows, and fast for the one that it was made for.
#pragma once

#include "kernels/common/types.h"

namespace spmm::csr {

// On the line of work, row r has its entries from place crow[r] + r on, and then a place for its
// end. A plan knows the row at every kWorkStep-th place.
constexpr int kWorkStep = 64;

// The columns of `a` come in windows of so many. A plan knows where each begins in each row.
constexpr int kWindow = 64;

// Any of the arrays may be missing.
struct Plan {
  // Four numbers for each task of a warp. They are four rows of about one length, or -1 for none;
  // or else a piece of a long row: the row, -2 less the piece's number, the count of pieces, and
  // the place of the piece's partial total. Tasks that share columns lie together.
  const int32_t* tasks = nullptr;
  const int32_t* shares = nullptr;     // [share_count + 1], where runs of tasks of equal work begin
  const int32_t* work_rows = nullptr;  // [ceil((nnz + rows) / kWorkStep)]
  const int32_t* window_starts = nullptr;  // [rows][windows], in entries from the row's first
  int task_count = 0;
  int share_count = 0;
  int pieces = 0;             // with a partial total
  bool is_reordered = false;  // the tasks follow an order that reuses b more than the matrix's own
};

}  // namespace spmm::csr
