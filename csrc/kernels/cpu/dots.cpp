// CSR times a contiguous vector on the CPU, as a sum.
//
// Threads take runs of rows with equal shares of entries plus rows. A long row goes by a vector of
// entries at a time; its last one reaches into the next rows and is masked. Short rows go in
// blocks, whose entries are multiplied in one loop, so that no branch depends on a row's length.
// Bound by the loads from b, or by memory where the matrix is not in cache.
#include <algorithm>
#include <atomic>
#include <bit>
#include <limits>
#include <utility>

#include "kernels/cpu/kernels.h"
#include "kernels/cpu/simd.h"

namespace spmm::cpu {
namespace {

using csr::Problem;

// The most that a block holds. On a Zen 3, blocks of half the size take 1% longer.
constexpr int64_t kBlockEntries = 2048;
constexpr int64_t kBlockRows = 512;
static_assert(kBlockEntries <= kRunEntries, "a block sums each of its rows in one run");

template <typename Isa, typename T, typename Index>
class Dots {
 public:
  using Scalar = Accumulator<T>;
  static constexpr int kLanes = Isa::kBytes / sizeof(Scalar);

  Dots(const Problem& p, int64_t item)
      : p_(p),
        item_(item),
        in_(p, item),
        last_column_(std::min<uint64_t>(p.inner - 1, std::numeric_limits<Index>::max() / 2)) {}

  bool multiply_rows(int64_t first_row, int64_t end_row) const {
    int64_t end = pointer(first_row);
    for (int64_t row = first_row; row < end_row; ++row) {
      int64_t entry = std::exchange(end, pointer(row + 1));
      V total{};
      while (end - entry > kLanes) {
        V run{};
        const int64_t stop = std::min(entry + kRunEntries, end - kLanes);
        for (; entry < stop; entry += kLanes) {
          V products;
          if (!multiply_ahead(products, entry)) return false;
          run += products;
        }
        total += run;
      }
      if (!add_last(total, entry, end - entry)) return false;
      store<1>(row, sum_of<kLanes>(total));
    }
    return true;
  }

  // The rows must fit in a block, and the arrays must hold a vector of entries after them.
  bool multiply_block(int64_t first_row, int64_t rows) const {
    const int64_t first = pointer(first_row);
    const int64_t entries = pointer(first_row + rows) - first;
    int32_t starts[kBlockRows + kGroup];
    for (int64_t i = 0; i <= rows; ++i)
      starts[i] = static_cast<int32_t>(pointer(first_row + i) - first);
    std::fill_n(starts + rows + 1, kGroup - 1, entries);

    // Every entry continues a sum, except the first kLanes of each row.
    using Flag = typename Isa::template Flag<Word>;
    Flag continues[kBlockEntries + kLanes];
    std::memset(continues, -1, (entries + kLanes) * sizeof(Flag));
    for (int64_t i = 0; i < rows; ++i) std::memset(continues + starts[i], 0, kLanes * sizeof(Flag));

    // An entry's sum has its own product, and those of every kLanes-th entry before it in its row.
    // They follow a vector of padding, which the first rows read and mask.
    V sums[1 + kBlockEntries / kLanes];
    V running = sums[0] = V{};
    for (int64_t i = 0; i < entries; i += kLanes) {
      V products;
      if (!multiply_ahead(products, first + i)) return false;
      Mask mask;
      Isa::load_mask(mask, continues + i);
      running = reinterpret_cast<V>(reinterpret_cast<Mask>(running) & mask) + products;
      sums[1 + static_cast<uint64_t>(i) / kLanes] = running;
    }

    Word lengths[kBlockRows + kGroup];
    for (int64_t i = 0; i < rows + kGroup - 1; ++i) lengths[i] = starts[i + 1] - starts[i];
    for (int64_t i = 0; i < rows; i += kGroup) {
      V parts;
      sum_rows<kGroup>(parts, reinterpret_cast<const Scalar*>(sums), starts + i + 1, lengths + i,
                       kEachLane);
      Vector<T, kGroup> totals[kLanes / kGroup];
      std::memcpy(totals, &parts, sizeof(parts));
      if constexpr (kLanes > kGroup) totals[0] += totals[1];
      if (i + kGroup <= rows) [[likely]] {
        store<kGroup>(first_row + i, totals[0]);
      } else {
        const Vector<T, kGroup> last = totals[0];
        for (int64_t j = i; j < rows; ++j) store<1>(first_row + j, last[j - i]);
      }
    }
    return true;
  }

 private:
  using V = Vector<T, kLanes>;
  using Word = std::conditional_t<sizeof(Scalar) == 8, int64_t, int32_t>;
  using Mask = typename VectorOf<Word, kLanes>::type;
  static constexpr auto kEachLane = std::make_index_sequence<kLanes>();

  // Shuffles are cheap within 16 bytes, so as many rows as fit there are summed together.
  static constexpr int kGroup = 16 / sizeof(Scalar);

  int64_t pointer(int64_t row) const { return index_at(p_.crow, item_, row); }

  // A row's total is that of its last kLanes sums, or of all if it has fewer. This adds them in
  // pairs, until each 16 bytes of `parts` hold parts of kRows rows side by side. With the padding,
  // a row's last sums start at `sums + end`.
  template <int kRows, size_t... kLane>
  static void sum_rows(V& parts, const Scalar* sums, const int32_t* ends, const Word* lengths,
                       std::index_sequence<kLane...> lanes) {
    if constexpr (kRows == 1) {
      Mask last;
      std::memcpy(&last, sums + *ends, sizeof(last));
      parts = reinterpret_cast<V>(last & (Mask{Word{kLanes - 1 - kLane}...} < *lengths));
    } else {
      V later;
      sum_rows<kRows / 2>(parts, sums, ends, lengths, lanes);
      sum_rows<kRows / 2>(later, sums, ends + kRows / 2, lengths + kRows / 2, lanes);
      Isa::add_pairs(parts, later);
    }
  }

  // Two 32-bit columns come in one load: on a Zen 3, 0.32 ns for an entry in place of 0.36.
  static uint64_t column(const Index* col, size_t lane) {
    if constexpr (sizeof(Index) == 8 || std::endian::native != std::endian::little)
      return col[lane];
    uint64_t pair = 0;
    std::memcpy(&pair, col + lane / 2 * 2, sizeof(pair));
    return lane % 2 == 0 ? static_cast<uint32_t>(pair) : pair >> 32;
  }

  // Plain loads: on a Zen 3 an entry takes 0.30 ns with them, and 0.52 with the gather instruction.
  template <size_t... kLane>
  void gather(V& to, const Index* col, std::index_sequence<kLane...> /*lanes*/) const {
    using Bits = std::conditional_t<sizeof(T) == 2, uint16_t, T>;
    const auto bits = [&](size_t lane) { return std::bit_cast<Bits>(in_.b[column(col, lane)]); };
    const typename VectorOf<Bits, kLanes>::type gathered{bits(kLane)...};
    T elements[kLanes];
    std::memcpy(static_cast<void*>(elements), &gathered, sizeof(elements));
    Isa::template load<kLanes>(to, elements);
  }

  bool multiply_vector(V& products, const Index* col, const T* values) const {
    if (Isa::template any_above<kLanes>(col, last_column_)) [[unlikely]]
      return false;
    V weights;
    Isa::template load<kLanes>(weights, values);
    gather(products, col, kEachLane);
    products *= weights;
    return true;
  }

  bool multiply_ahead(V& products, int64_t entry) const {
    prefetch(in_.col + entry, kEntriesAhead);
    prefetch(in_.values + entry, kEntriesAhead);
    return multiply_vector(products, in_.col + entry, in_.values + entry);
  }

  // Adds up to a vector of entries. The mask is on the products, so that no NaN gets through.
  bool add_last(V& total, int64_t entry, int64_t count) const {
    V products;
    if (entry + kLanes <= p_.nnz) [[likely]] {
      if (!multiply_vector(products, in_.col + entry, in_.values + entry)) return false;
    } else {
      Index col[kLanes]{};
      T values[kLanes]{};
      std::copy_n(in_.col + entry, count, col);
      std::copy_n(in_.values + entry, count, values);
      if (!multiply_vector(products, col, values)) return false;
    }
    static constexpr Word kOnesThenZeros[16] = {-1, -1, -1, -1, -1, -1, -1, -1};
    Mask mask;
    std::memcpy(&mask, kOnesThenZeros + 8 - count, sizeof(mask));
    total += reinterpret_cast<V>(reinterpret_cast<Mask>(products) & mask);
    return true;
  }

  template <int kCount>
  static Scalar sum_of(const Vector<T, kCount>& all) {
    if constexpr (kCount == 2) {
      return all[0] + all[1];
    } else {
      Vector<T, kCount / 2> halves[2];
      std::memcpy(halves, &all, sizeof(all));
      return sum_of<kCount / 2>(halves[0] + halves[1]);
    }
  }

  // Takes a vector of sums, or for one row a scalar.
  template <int kRows, typename Sums>
  void store(int64_t row, const Sums& sums) const {
    // Adding zero keeps an empty row at +0 under a negative alpha.
    Vector<T, kRows> result{alpha_ * sums + Scalar{0}};
    if (p_.input.data != nullptr) {
      const T* from = static_cast<const T*>(p_.input.data) + item_ * p_.input.batch_stride;
      T elements[kRows];
      for (int i = 0; i < kRows; ++i) elements[i] = from[(row + i) * p_.input.row_stride];
      Vector<T, kRows> input;
      Isa::template load<kRows>(input, elements);
      result += beta_ * input;
    }
    Isa::template store<kRows>(static_cast<T*>(p_.out) + item_ * p_.out_batch_stride + row, result);
  }

  const Problem p_;  // a copy, which stores to the output cannot alias
  const int64_t item_;
  const Item<T, Index> in_;  // Index is unsigned, so that a negative column is a large one
  const Index last_column_;
  const Scalar alpha_ = static_cast<Scalar>(p_.alpha);
  const Scalar beta_ = static_cast<Scalar>(p_.beta);
};

// Which of the two ways a row takes, and so its rounding, does not depend on `first` or `end`.
template <typename Isa, typename T, typename Index>
bool multiply_some(const Problem& p, int64_t item, int64_t first, int64_t end) {
  using Product = Dots<Isa, T, Index>;
  const auto pointer = [&](int64_t row) { return index_at(p.crow, item, row); };
  const auto by_rows = [&](int64_t from, int64_t to) {
    return Isa::run([&] { return Product(p, item).multiply_rows(from, to); });
  };
  if (!has_short_rows(p, Product::kLanes)) return by_rows(first, end);

  // A block reads whole vectors, so it cannot take rows that end near the end of the arrays.
  const int64_t last_rows = first_where(
      first, end, [&](int64_t row) { return pointer(row + 1) > p.nnz - Product::kLanes; });
  for (int64_t row = first; row < last_rows;) {
    const int64_t limit = pointer(row) + kBlockEntries;
    const auto is_beyond = [&](int64_t each) { return pointer(each + 1) > limit; };
    int64_t stop = std::min(row + kBlockRows, last_rows);
    if (is_beyond(stop - 1)) stop = first_where(row, stop, is_beyond);
    const bool is_sound =
        stop == row ? by_rows(row, ++stop)
                    : Isa::run([&] { return Product(p, item).multiply_block(row, stop - row); });
    if (!is_sound) return false;
    row = stop;
  }
  return by_rows(last_rows, end);
}

}  // namespace

bool multiply_by_dots(const Problem& problem, Kernel kernel) {
  const auto some = dispatch<Avx2>(kernel, problem.dtype, [&]<typename Isa, typename T>() {
    return problem.col.is_int64 ? multiply_some<Isa, T, uint64_t> : multiply_some<Isa, T, uint32_t>;
  });
  std::atomic<bool> is_sound = true;
  for_shares(problem, [&](const auto&... share) {
    if (!some(share...)) is_sound = false;
  });
  return is_sound;
}

}  // namespace spmm::cpu
