// Threads take lines of the matrix, and test a stretch of elements at a time by their bits. Any
// strides are right, and adjacent elements go in vectors. Bound by memory.
#include "kernels/cpu/nonzeros.h"

#include <ATen/Parallel.h>

#include <algorithm>
#include <numeric>

#include "kernels/cpu/simd.h"

namespace spmm::cpu {
namespace {

constexpr int64_t kLeastScanned = 1 << 16;  // elements that a thread is woken for; an estimate
constexpr int kStretch = 16;                // divides every tile

template <typename Body>
auto dispatch_bits(const Activations& x, const Body& body) {
  const auto with = [&]<typename Bits>(Bits) {
    return body(static_cast<const Bits*>(x.matrix.data));
  };
  if (x.element_bytes <= 2) return x.element_bytes == 1 ? with(uint8_t{}) : with(uint16_t{});
  return x.element_bytes == 4 ? with(uint32_t{}) : with(uint64_t{});
}

template <typename Bits>
bool is_nonzero(Bits bits) {
  return static_cast<Bits>(sizeof(Bits) == 1 ? bits : bits << 1) != 0;
}

// Of the `left` elements of a line, it looks at a stretch.
template <typename Bits>
bool any_nonzero(const Bits* from, int64_t stride, int64_t left) {
  Bits any = 0;
  if (stride == 1 && left >= kStretch) {
#pragma omp simd reduction(| : any)
    for (int i = 0; i < kStretch; ++i) any |= from[i];
  } else {
    for (int64_t i = 0; i < std::min<int64_t>(left, kStretch); ++i) any |= from[i * stride];
  }
  return is_nonzero(any);
}

// Calls `body(row, its first element)`.
template <typename Body>
void for_rows(const Activations& x, const Body& body) {
  at::parallel_for(0, x.rows, kLeastScanned / (x.columns + 1) + 1, [&](int64_t first, int64_t end) {
    dispatch_bits(x, [&](const auto* data) {
      run_unfused([&](auto) {
        for (int64_t row = first; row < end; ++row) body(row, data + row * x.matrix.row_stride);
      });
    });
  });
}

}  // namespace

// The places follow a low-discrepancy sequence, which no regular pattern of rows or columns evades.
double share_of_nonzeros(const Activations& x) {
  constexpr int kPlaces = 512;
  if (x.rows == 0 || x.columns == 0) return 0;
  return dispatch_bits(x, [&](const auto* data) {
    int found = 0;
    for (uint32_t i = 0; i < kPlaces; ++i) {
      const int64_t row = x.rows * i / kPlaces;
      const uint32_t fraction = i * 0x9e3779b9U;  // of 2^32, in steps of the golden ratio
      const int64_t column = x.columns * fraction >> 32;
      found += is_nonzero(data[row * x.matrix.row_stride + column * x.matrix.col_stride]);
    }
    return 1.0 * found / kPlaces;
  });
}

void find_live_tiles(const Activations& x, int64_t tile, bool* mask) {
  const int64_t across = ceil_div(x.columns, tile);
  std::fill_n(mask, ceil_div(x.rows, tile) * across, false);
  const bool by_rows = x.rows == 1 || (x.columns > 1 && x.matrix.col_stride <= x.matrix.row_stride);
  const auto ordered = [&](int64_t of_rows, int64_t of_columns) {
    return by_rows ? std::pair(of_rows, of_columns) : std::pair(of_columns, of_rows);
  };
  const auto sizes = ordered(x.rows, x.columns);
  const auto strides = ordered(x.matrix.row_stride, x.matrix.col_stride);
  const auto mask_strides = ordered(across, 1);
  const auto scan_bands = [&](const auto* data, int64_t first, int64_t end) {
    const auto [lines, length] = sizes;
    const auto [line_stride, stride] = strides;
    const auto [band_step, tile_step] = mask_strides;
    for (int64_t line = first * tile; line < std::min(end * tile, lines); ++line) {
      bool* is_live = mask + line / tile * band_step;
      for (int64_t begin = 0; begin < length; begin += tile, is_live += tile_step) {
        for (int64_t at = begin; !*is_live && at < std::min(begin + tile, length); at += kStretch) {
          if (any_nonzero(data + line * line_stride + at * stride, stride, length - at))
            *is_live = true;
        }
      }
    }
  };
  const int64_t grain = kLeastScanned / (tile * sizes.second + 1) + 1;
  at::parallel_for(0, ceil_div(sizes.first, tile), grain, [&](int64_t first, int64_t end) {
    dispatch_bits(
        x, [&](const auto* data) { run_unfused([&](auto) { scan_bands(data, first, end); }); });
  });
}

void count_nonzeros(const Activations& x, int64_t* crow) {
  crow[0] = 0;
  for_rows(
      x, [columns = x.columns, stride = x.matrix.col_stride, crow](int64_t row, const auto* line) {
        int count = 0;
        for (int64_t i = 0; i < columns; ++i) count += is_nonzero(line[i * stride]);
        crow[row + 1] = count;
      });
  std::partial_sum(crow, crow + x.rows + 1, crow);
}

// An element is written whatever it is, and kept by moving on. No row writes past its own end.
void list_nonzeros(const Activations& x, const int64_t* crow, int32_t* col, void* values) {
  for_rows(x, [=, columns = x.columns, stride = x.matrix.col_stride]<typename Bits>(
                  int64_t row, const Bits* line) {
    int64_t next = crow[row];
    const int64_t end = crow[row + 1];
    for (int64_t first = 0; first < columns && next < end; first += kStretch) {
      if (!any_nonzero(line + first * stride, stride, columns - first)) continue;
      for (int64_t i = first; i < std::min(first + kStretch, columns) && next < end; ++i) {
        const Bits bits = line[i * stride];
        col[next] = static_cast<int32_t>(i);
        static_cast<Bits*>(values)[next] = bits;
        next += is_nonzero(bits);
      }
    }
  });
}

}  // namespace spmm::cpu
