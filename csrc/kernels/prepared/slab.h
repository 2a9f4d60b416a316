// Some rows of a matrix with their zeros, and how a layout of tiles is written into them.
#pragma once

#include <algorithm>
#include <cstring>

#include "kernels/prepared/costs.h"

namespace spmm::prepared {

// Values that move together. `Bits` is an unsigned integer of a value's size.
template <typename Bits, int N>
struct alignas(sizeof(Bits) * N < kVectorBytes ? sizeof(Bits) * N : kVectorBytes) Run {
  Bits at[N];
};

// Where each tile or strip starts, which is the first part of some layouts and is kept within their
// first number.
struct TileStarts {
  const int32_t* data;
  int end;
  int band_tiles;

  explicit TileStarts(const Product& product, size_t part = 0)
      : data(static_cast<const int32_t*>(product.packed.parts.at(part))),
        end(static_cast<int>(product.packed.numbers[0])),
        band_tiles(static_cast<int>(ceil_div(product.problem.inner, kTileColumns))) {}

  SPMM_HOST_DEVICE int64_t number(int64_t band, int tile) const { return band * band_tiles + tile; }
  SPMM_HOST_DEVICE int at(int64_t number) const { return bounded(data[number]); }

#ifdef __CUDACC__
  // For prefetching while the kernel before still runs: it may be stale, and so stays out of L1.
  __device__ int hint(int64_t number) const { return bounded(__ldcg(data + number)); }
#endif

 private:
  SPMM_HOST_DEVICE int bounded(int stored) const {
    return stored < 0 ? 0 : stored < end ? stored : end;
  }
};

template <typename Body>
void dispatch_bits(DType dtype, Body&& body) {
  if (element_bytes(dtype) == 2) return body(uint16_t{});
  if (element_bytes(dtype) == 4) return body(uint32_t{});
  body(uint64_t{});
}

// A layout's view has `visit<Bits>(band, tile, lane, lanes, put)`, which calls `put(row, column,
// bits)` for one lane's share of a tile's values. Whatever the parts hold, those lie in the tile.
template <typename View>
void expand_tiles_on_cpu(const Product& product, const Slab& slab) {
  const csr::Problem& p = product.problem;
  const View view(product);
  std::memset(slab.data, 0, slab.rows * p.inner * element_bytes(p.dtype));
  dispatch_bits(p.dtype, [&]<typename Bits>(Bits) {
    for (int64_t top = 0; top < slab.rows; top += kTileRows) {
      for (int64_t left = 0; left < p.inner; left += kTileColumns) {
        const auto put = [&](int row, int column, Bits bits) {
          if (top + row >= slab.rows || left + column >= p.inner) return;
          static_cast<Bits*>(slab.data)[(top + row) * p.inner + left + column] = bits;
        };
        view.template visit<Bits>((slab.first_row + top) / kTileRows,
                                  static_cast<int>(left / kTileColumns), 0, 1, put);
      }
    }
  });
}

}  // namespace spmm::prepared
