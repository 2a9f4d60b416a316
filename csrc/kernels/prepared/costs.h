// What the layouts' cost models share. Times are in microseconds; gpu.h says how they scale from
// an H100 to another card.
#pragma once

#include "kernels/csr/shapes.h"
#include "kernels/prepared/layout.h"
#include "kernels/tile/choice.h"

namespace spmm::prepared {

// The unit of the kernels for a few rows of x; see band.cuh.
constexpr int kTileRows = 32;
constexpr int kTileColumns = 64;

// The most columns of b on the path "few".
constexpr int kFewColumns = 4;

// The threads of a block on the paths "few" and "short", and the blocks of a multiprocessor.
constexpr int kCsrThreads = 256;
constexpr int kCsrBlocks = 4;

// The columns that a thread of the path "short" has registers for.
SPMM_HOST_DEVICE constexpr int short_columns(int element_bytes) {
  return element_bytes == 8 ? 2 : 4;
}

// On that path, a block with few rows fills up with more columns. One wave of blocks takes
// all columns in turn.
struct ShortShape {
  int rows;        // of a block
  int64_t down;    // blocks that cover the rows
  int64_t across;  // blocks that share the columns
  int64_t turns;
};

ShortShape short_shape(const Product& product);

// The columns of b, over all items of its batch.
inline double columns(const csr::Problem& p) { return real(p.width * p.batch); }

// Those that a block of band.cuh takes.
inline double band_columns(const csr::Problem& p) { return real(p.width < 32 ? p.width : 32); }

inline double dense_elements(const csr::Problem& p) { return real(p.rows) * real(p.inner); }

inline int64_t tile_count(const csr::Problem& p) {
  return ceil_div(p.rows, kTileRows) * ceil_div(p.inner, kTileColumns);
}

// What a column-major b costs the kernels that want rows.
double repacking_time(const Product& product);

// Whether the columns of b are aligned, whole vectors; and what a copy of b costs if they are not.
bool has_aligned_columns(const csr::Problem& problem);
double aligning_time(const Product& product);

// Whether the kernels of band.cuh can run the product.
bool suits_band_kernels(const Product& product);

// Their registers let a multiprocessor hold so many blocks of the most warps.
constexpr int kMostBandWarps = 16;
SPMM_HOST_DEVICE constexpr int resident_bands(int64_t width) { return width <= 16 ? 2 : 1; }

struct BandShape {
  int warps;   // of a block
  int slices;  // blocks that share a band
  // Where each block can have a multiprocessor, it asks for over half of its shared memory.
  // Otherwise two may be placed together as the kernel before ends, which cost a Llama block 15%.
  int least_bytes;
};

BandShape band_shape(const Product& product);

// Their time, given the clocks of one tile and the matrix's bytes.
double band_time(const Product& product, double clocks_per_tile, int64_t bytes);

// Whether the kernels of kernels/tile can run the product.
bool suits_tile_kernels(const Product& product);

// The transposed product, as those kernels take it: b is their `w`. The caller sets their `a`.
tile::Problem transposed(const Product& product);

// Their time, where that share of the matrix's blocks holds an entry.
double tile_kernel_time(const Product& product, double live);

}  // namespace spmm::prepared
