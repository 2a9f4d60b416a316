// Finds what is not zero in a dense matrix, on the CPU. A NaN counts, and -0 does not.
#pragma once

#include "kernels/common/types.h"

namespace spmm::cpu {

struct Activations {
  Dense matrix;
  int64_t rows;
  int64_t columns;
  int element_bytes;  // 1 for unsigned integers, and else floating point
};

// An estimate, from the same few hundred places in every call.
double share_of_nonzeros(const Activations& x);

// Writes a contiguous bool for each tile, the ragged ones at the edges too.
void find_live_tiles(const Activations& x, int64_t tile, bool* mask);

// The first writes the rows + 1 pointers of a CSR matrix, and the second its entries.
void count_nonzeros(const Activations& x, int64_t* crow);
void list_nonzeros(const Activations& x, const int64_t* crow, int32_t* col, void* values);

}  // namespace spmm::cpu
