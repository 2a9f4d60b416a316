// Half-precision weights as compressed tensor-core tiles, for a few rows of x at a time.
#pragma once

#include <cuda_runtime_api.h>

#include "kernels/csr/problem.h"

namespace spmm::prepared {

// Tiles run along each band of 32 rows. A tile's entries are padded to a multiple of four by
// repeating some. torch_spmm/_packing/tiles.py builds this.
struct Tiles {
  const int32_t* starts = nullptr;    // [tiles + 1], in fours of entries
  const uint32_t* entries = nullptr;  // the place in the tile << 16 | the value's bits
  int64_t fours = 0;
};

// For each tile of each band, in the order of MMA fragments. torch_spmm/_packing/two_of_four.py
// builds this.
struct TwoOfFour {
  const void* values = nullptr;  // 2 KiB a tile
  const void* places = nullptr;  // two bits for each value
};

// These need sm_80, a plain sum of one item, and a column-major b whose columns are aligned, whole
// vectors. They multiply absent entries as zeros. The layouts are not trusted.
void run_tiles(const csr::Problem& problem, const Tiles& tiles, cudaStream_t stream);
void run_two_of_four(const csr::Problem& problem, const TwoOfFour& layout, cudaStream_t stream);

}  // namespace spmm::prepared
