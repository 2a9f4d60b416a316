// Threads take rows. An output is the dot product of a line of each block with a piece of its
// column of b, a vector at a time. Bound by the loads from b.
#include "kernels/cpu/block_dots.h"

#include <atomic>
#include <numeric>

#include "kernels/cpu/kernels.h"
#include "kernels/cpu/simd.h"

namespace spmm::cpu {
namespace {

template <typename Isa, typename T, int kLanes, int kColumns>
bool write_outputs(const BlockProduct& p, int64_t row, int64_t first_column) {
  const layouts::Bsr& a = p.a;
  const int64_t block_row = row / a.height, block_columns = p.inner / a.width;
  if (a.blocks.check(0, block_row) != nullptr) return false;
  const T* lines = static_cast<const T*>(a.values) + (row - block_row * a.height) * a.width;
  const T* b = static_cast<const T*>(p.b) + first_column * p.inner;
  const int64_t end = a.blocks.at(0, block_row + 1), run = kRunEntries / a.width;
  double totals[kColumns] = {};
  for (int64_t block = a.blocks.at(0, block_row); block < end;) {
    Vector<T, kLanes> sums[kColumns] = {};
    for (const int64_t stop = std::min(block + run, end); block < stop; ++block) {
      const int64_t column = index_at(a.col, block);
      if (column < 0 || column >= block_columns) return false;
      for (int64_t i = 0; i < a.width; i += kLanes) {
        Vector<T, kLanes> left;
        Isa::template load<kLanes>(left, lines + block * a.height * a.width + i);
        for (int j = 0; j < kColumns; ++j) {
          Vector<T, kLanes> right;
          Isa::template load<kLanes>(right, b + j * p.inner + column * a.width + i);
          sums[j] += left * right;
        }
      }
    }
    for (int j = 0; j < kColumns; ++j) {
      Accumulator<T> sum = 0;
      for (int i = 0; i < kLanes; ++i) sum += sums[j][i];
      totals[j] += sum;
    }
  }
  T* out = static_cast<T*>(p.out) + row * p.width + first_column;
  for (int j = 0; j < kColumns; ++j) out[j] = static_cast<Accumulator<T>>(totals[j]);
  return true;
}

template <typename Isa, typename T, int kLanes>
bool write_row(const BlockProduct& p, int64_t row) {
  return Isa::run([&] {
    bool is_sound = true;
    int64_t j = 0;
    for (; j + 4 <= p.width; j += 4) is_sound &= write_outputs<Isa, T, kLanes, 4>(p, row, j);
    for (; j < p.width; ++j) is_sound &= write_outputs<Isa, T, kLanes, 1>(p, row, j);
    return is_sound;
  });
}

}  // namespace

bool takes_block_dots(int64_t block_width, int64_t columns_of_b) {
  return block_width % 2 == 0 && block_width <= kRunEntries &&
         columns_of_b <= 2 * std::gcd(block_width, 8);
}

bool multiply_by_block_dots(const BlockProduct& p) {
  const auto write =
      dispatch<Avx2>(this_processor().widest, p.dtype, [&]<typename Isa, typename T>() {
        constexpr int kMost = Isa::kBytes / sizeof(Accumulator<T>);
        return p.a.width % kMost == 0 ? write_row<Isa, T, kMost>
               : p.a.width % 4 == 0   ? write_row<Isa, T, std::min(kMost, 4)>
                                      : write_row<Isa, T, 2>;
      });
  const int64_t row_cost =
      (ceil_div(p.a.blocks.entries, p.a.blocks.rows) * p.a.width + kRowCost) * p.width;
  std::atomic<bool> is_sound = true;
  watched_for(p.a.blocks.rows * p.a.height, ceil_div(kLeastElements, row_cost),
              [&](int64_t row, int64_t end, Meter& meter) {
                for (; row < end; ++row) {
                  if (!write(p, row)) is_sound = false;
                  meter.add(row_cost);
                }
              });
  return is_sound;
}

}  // namespace spmm::cpu
