// A linear layer's product on the CPU: CSR times a b of any strides, into a column-major result.
//
// b is cut into panels, whose lines hold up to four vectors of its columns. Threads take equal runs
// of all rows of all whole panels, and equal shares of a last one. Each packs its own copy of a
// panel: on two cores, sharing one took up to twice as long. A band of rows goes through the panel
// a window of lines at a time, which then stays in L1; each row stops at its first column past the
// window, so unsorted rows are right too, but slower. Bound by the loads from L1, and by a
// mispredicted branch for each row and window. Needs what `takes_panels` asks for.
#include <c10/core/CPUAllocator.h>
#include <c10/core/alignment.h>

#include <algorithm>
#include <atomic>

#include "kernels/cpu/kernels.h"
#include "kernels/cpu/simd.h"

namespace spmm::cpu {
namespace {

using csr::Problem;

// The figures are nanoseconds for an entry on a Zen 3, in float32 with 2048 x 4096 weights. Unless
// they say otherwise, 30% are kept and the panel has 32 columns, which takes 1.55.
constexpr int64_t kBandRows = 128;          // 1.77 with 32, and 1.55 with 256
constexpr int64_t kWindowBytes = 24 << 10;  // 1.60 with 12 KiB, 1.63 with 48, and 2.15 with none
constexpr int64_t kRowsAhead = 2;           // to prefetch; 2.21 with 0, and 1.60 with 8
// The fewest entries of a mean row in a window. With 12% kept, 1.68; and 1.79 with 24, 1.81
// with 96.
constexpr int64_t kLeastVisit = 48;
// A narrow panel that fits in L2 is one window: 1.03 in place of 1.39, with 12% kept and 16
// columns.
constexpr int64_t kCachedBytes = 256 << 10;
constexpr int64_t kNarrowLineBytes = 64;
// The lines that are packed together. With 4, rows of b that share cache sets take twice as long.
constexpr int64_t kPackedLines = 64;
constexpr int kStep = 4;  // the entries that go together, and the side of a transposed square

template <typename V>
void transpose(V (&square)[kStep]) {
  const auto low = [](const V& a, const V& b) { return V{a[0], b[0], a[1], b[1]}; };
  const auto high = [](const V& a, const V& b) { return V{a[2], b[2], a[3], b[3]}; };
  const V mixed[] = {low(square[0], square[2]), low(square[1], square[3]),
                     high(square[0], square[2]), high(square[1], square[3])};
  for (int i = 0; i < kStep; i += 2) {
    square[i] = low(mixed[i], mixed[i + 1]);
    square[i + 1] = high(mixed[i], mixed[i + 1]);
  }
}

// Some adjacent columns of b, widened for accumulation and padded with zeros.
template <typename T>
struct Panel {
  Accumulator<T>* lines;  // inner x width
  int64_t first_column;
  int columns;
  int width;
};

template <typename Isa, typename T>
void pack(const Problem& p, const Panel<T> panel) {
  const int64_t end = p.inner;
  int64_t line = 0;
  const auto [data, batch_stride, row_stride, col_stride] = p.b;
  const T* b = static_cast<const T*>(data) + panel.first_column * col_stride;
  while (row_stride == 1 && line + kStep <= end) {
    const int64_t stop = line + std::min(kPackedLines, (end - line) / kStep * kStep);
    for (int column = 0; column < panel.width; column += kStep) {
      for (int64_t top = line; top < stop; top += kStep) {
        Vector<T, kStep> square[kStep]{};
        for (int i = 0; i < kStep; ++i) {
          if (column + i >= panel.columns) break;
          Isa::template load<kStep>(square[i], b + (column + i) * col_stride + top);
        }
        transpose(square);
        for (int i = 0; i < kStep; ++i) {
          Isa::template store<kStep>(panel.lines + (top + i) * panel.width + column, square[i]);
        }
      }
    }
    line = stop;
  }
  for (; line < end; ++line) {
    Accumulator<T>* to = panel.lines + line * panel.width;
    for (int i = 0; i < panel.columns; ++i) to[i] = b[i * col_stride + line * row_stride];
    std::fill(to + panel.columns, to + panel.width, 0);
  }
}

// Writes the sums of some rows, which lie as the panel's lines do, and are padded to whole squares.
template <typename Isa, typename T>
void store(const Problem p, const Panel<T> panel, const Accumulator<T>* sums, int64_t first_row,
           int64_t rows) {
  using Scalar = Accumulator<T>;
  Scalar biases[kBandRows]{};
  for (int64_t row = 0; p.input.data != nullptr && row < rows; ++row) {
    const T bias = static_cast<const T*>(p.input.data)[(first_row + row) * p.input.row_stride];
    biases[row] = static_cast<Scalar>(p.beta) * static_cast<Scalar>(bias);
  }
  T* out = static_cast<T*>(p.out) + panel.first_column * p.out_col_stride + first_row;
  for (int column = 0; column < panel.columns; column += kStep) {
    for (int64_t row = 0; row < rows; row += kStep) {
      Vector<T, kStep> square[kStep];
      for (int i = 0; i < kStep; ++i) {
        Isa::template load<kStep>(square[i], sums + (row + i) * panel.width + column);
        square[i] = static_cast<Scalar>(p.alpha) * square[i] + biases[row + i];
      }
      transpose(square);
      for (int i = 0; i < kStep; ++i) {
        if (column + i >= panel.columns) break;
        T* to = out + (column + i) * p.out_col_stride + row;
        if (row + kStep <= rows) {
          Isa::template store<kStep>(to, square[i]);
        } else {
          T last[kStep];
          Isa::template store<kStep>(last, square[i]);
          std::copy_n(last, rows - row, to);
        }
      }
    }
  }
}

int64_t window_count(const Problem& p, int64_t line_bytes) {
  const int64_t bytes = p.inner * line_bytes;
  if (line_bytes <= kNarrowLineBytes && bytes <= kCachedBytes) return 1;
  return std::clamp<int64_t>(p.nnz / p.rows / kLeastVisit, 1, ceil_div(bytes, kWindowBytes));
}

// Up to kBandRows rows times a panel of kWidth.
template <typename Isa, typename T, int kWidth>
class Band {
  using Scalar = Accumulator<T>;

 public:
  Band(const Problem& p, const Scalar* lines)
      : col_(static_cast<const uint32_t*>(p.col.data)),
        values_(static_cast<const T*>(p.values.data)),
        lines_(lines) {}

  bool multiply(const Problem& p, int64_t first_row, int64_t rows, Scalar* sums) const {
    int64_t next[kBandRows + kRowsAhead]{};
    int64_t ends[kBandRows]{};
    for (int64_t row = 0; row < rows + kRowsAhead; ++row) {
      next[row] = index_at(p.crow, first_row + std::min(row, rows - 1));
      if (row < rows) ends[row] = index_at(p.crow, first_row + row + 1);
    }
    std::fill_n(sums, round_up(rows, kStep) * kWidth, 0);

    const int64_t inner = std::min<int64_t>(p.inner, int64_t{1} << 31);
    const int64_t windows = window_count(p, kWidth * sizeof(Scalar));
    for (int64_t window = 1; window <= windows; ++window) {
      const auto limit = static_cast<uint32_t>(inner * window / windows);
      for (int64_t row = 0; row < rows; ++row) {
        const int64_t ahead = windows == 1 ? kEntriesAhead : next[row + kRowsAhead] - next[row];
        next[row] = add_steps(sums + row * kWidth, next[row], ends[row], limit, ahead);
        if (window == windows && !add_rest(sums + row * kWidth, next[row], ends[row], limit)) {
          return false;
        }
      }
    }
    return true;
  }

 private:
  static constexpr int kLanes = std::min<int>(kWidth, Isa::kBytes / sizeof(Scalar));
  static constexpr int kVectors = kWidth / kLanes;
  static constexpr int kChains = kVectors > 2 ? 2 : kStep;  // of additions, to hide their latency
  using V = Vector<T, kLanes>;

  void accumulate(V (&totals)[kVectors], Scalar weight, uint32_t column) const {
    const V* line = reinterpret_cast<const V*>(lines_ + size_t{column} * kWidth);
#pragma GCC unroll 4
    for (int i = 0; i < kVectors; ++i) totals[i] += weight * line[i];
  }

  template <int kCount>
  static void add(Scalar* sums, const V (&totals)[kCount][kVectors]) {
#pragma GCC unroll 4
    for (int i = 0; i < kVectors; ++i) {
      V total = totals[0][i];
      for (int chain = 1; chain < kCount; ++chain) total += totals[chain][i];
      reinterpret_cast<V*>(sums)[i] += total;
    }
  }

  // Adds whole steps while all their columns are below `limit`, and returns the next entry.
  int64_t add_steps(Scalar* sums, int64_t entry, int64_t end, uint32_t limit, int64_t ahead) const {
    for (int64_t stop = entry; entry == stop && entry + kStep <= end;) {
      stop = entry + std::min(kRunEntries, (end - entry) / kStep * kStep);
      V totals[kChains][kVectors]{};
      for (; entry < stop; entry += kStep) {
        const uint32_t* col = col_ + entry;
        if (col[3] >= limit || col[2] >= limit || col[1] >= limit || col[0] >= limit) break;
        prefetch(col, ahead);
        prefetch(values_ + entry, ahead);
        Vector<T, kStep> weights;
        if constexpr (sizeof(T) == 2) Isa::template load<kStep>(weights, values_ + entry);
#pragma GCC unroll 4
        for (int i = 0; i < kStep; ++i) {
          const Scalar weight = sizeof(T) == 2 ? weights[i] : Scalar{values_[entry + i]};
          accumulate(totals[i % kChains], weight, col[i]);
        }
      }
      add(sums, totals);
    }
    return entry;
  }

  // What no step took: a few entries, unless a column is out of range.
  bool add_rest(Scalar* sums, int64_t entry, int64_t end, uint32_t limit) const {
    V totals[1][kVectors]{};
    for (; entry < end; ++entry) {
      if (col_[entry] >= limit) return false;
      Vector<T, 1> weight;
      Isa::template load<1>(weight, values_ + entry);
      accumulate(totals[0], weight[0], col_[entry]);
    }
    add(sums, totals);
    return true;
  }

  const uint32_t* const col_;  // unsigned, so that a negative column is a large one
  const T* const values_;
  const Scalar* const lines_;
};

template <typename Isa, typename T, int kWidth = 4 * Isa::kBytes / sizeof(Accumulator<T>)>
bool multiply_band(const Problem& p, const Panel<T>& panel, int64_t first_row, int64_t rows,
                   Accumulator<T>* sums) {
  if constexpr (kWidth > kStep) {
    if (panel.width < kWidth) {
      return multiply_band<Isa, T, kWidth / 2>(p, panel, first_row, rows, sums);
    }
  }
  return Isa::run(
      [&] { return Band<Isa, T, kWidth>(p, panel.lines).multiply(p, first_row, rows, sums); });
}

// The rows from `first` to `end`, in equal bands.
template <typename Isa, typename T>
bool multiply_rows(const Problem& p, const Panel<T>& panel, int64_t first, int64_t end) {
  alignas(Isa::kBytes) Accumulator<T> sums[kBandRows * 4 * Isa::kBytes / sizeof(Accumulator<T>)];
  for (int64_t bands = ceil_div(end - first, kBandRows); bands > 0; --bands) {
    const int64_t rows = (end - first) / bands;
    if (!multiply_band<Isa>(p, panel, first, rows, sums)) return false;
    Isa::run([&] { store<Isa>(p, panel, sums, first, rows); });
    first += rows;
  }
  return true;
}

template <typename Isa, typename T>
bool multiply_all(const Problem& p, Kernel kernel) {
  using Scalar = Accumulator<T>;
  static_assert(c10::gAlignment % Isa::kBytes == 0);
  const int widest = panel_width(p.width, p.dtype, kernel);
  const int64_t threads = std::min<int64_t>(at::get_num_threads(), most_threads(p));
  const int64_t whole = p.width / widest;
  std::atomic<bool> is_sound = true;
  watched_for(threads, 1, [&](int64_t first_thread, int64_t end_thread, Meter& meter) {
    const c10::DataPtr lines = c10::GetCPUAllocator()->allocate(p.inner * widest * sizeof(Scalar));
    // The part of a panel from `begin` to `end`, where all its rows count as `threads`.
    const auto multiply_part = [&](int64_t index, int64_t begin, int64_t end) {
      const int64_t left = p.width - index * widest;
      const Panel<T> panel{static_cast<Scalar*>(lines.get()), index * widest,
                           static_cast<int>(std::min<int64_t>(left, widest)),
                           panel_width(left, p.dtype, kernel)};
      Isa::run([&] { pack<Isa>(p, panel); });
      const auto row = [&](int64_t part) { return row_at(p, 0, item_work(p) * part / threads); };
      if (!multiply_rows<Isa>(p, panel, row(begin), row(end))) is_sound = false;
      meter.add((p.inner + item_work(p) / threads * (end - begin)) * panel.width);
    };
    const int64_t begin = first_thread * whole;
    const int64_t end = end_thread * whole;
    for (int64_t index = begin / threads; index * threads < end; ++index) {
      const int64_t start = index * threads;
      multiply_part(index, std::max<int64_t>(begin - start, 0), std::min(end - start, threads));
    }
    if (whole * widest < p.width) multiply_part(whole, first_thread, end_thread);
  });
  return is_sound;
}

}  // namespace

bool multiply_by_panels(const Problem& p, Kernel kernel) {
  return dispatch<Avx512>(
      kernel, p.dtype, [&]<typename Isa, typename T>() { return multiply_all<Isa, T>(p, kernel); });
}

}  // namespace spmm::cpu
