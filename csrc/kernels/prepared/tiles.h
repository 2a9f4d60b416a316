// Half-precision weights as compressed tensor-core tiles, for a few rows of x at a time.
#pragma once

#include <cuda_runtime_api.h>

#include "kernels/csr/problem.h"

namespace spmm::prepared {

// Tiles run along each band of 32 rows. A tile's entries are padded to a multiple of four by
// repeating its last. torch_spmm/_packing.py builds this.
struct Tiles {
  const int32_t* starts = nullptr;    // [tiles + 1], in fours of entries
  const uint32_t* entries = nullptr;  // the place in the tile << 16 | the value's bits
  int64_t fours = 0;
};

// Needs sm_80, a plain sum of one item, and a column-major b whose columns are aligned, whole
// vectors. Multiplies the absent entries of a tile as zeros. The layout is not trusted.
void run_tiles(const csr::Problem& problem, const Tiles& tiles, cudaStream_t stream);

// Whether the code loaded on the current device has the instructions for it.
bool tiles_can_run();

}  // namespace spmm::prepared
