// CSR times a contiguous vector on the CPU, as a sum.
//
// Threads take runs of rows with equal shares of entries plus rows. A row goes by a vector of
// entries at a time; its last one reaches into the next rows and is masked, so a short row has no
// branch to mispredict. Bound by the loads from b, or by memory where the matrix is not in cache.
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

template <typename Isa, typename T, typename Index>
class Dots {
 public:
  Dots(const Problem& p, int64_t item)
      : p_(p),
        item_(item),
        in_(p, item),
        last_column_(std::min<uint64_t>(p.inner - 1, std::numeric_limits<Index>::max() / 2)) {}

  bool multiply(int64_t first_row, int64_t end_row) const {
    int64_t end = index_at(p_.crow, item_, first_row);
    for (int64_t row = first_row; row < end_row; ++row) {
      int64_t entry = std::exchange(end, index_at(p_.crow, item_, row + 1));
      V total{};
      while (end - entry > kLanes) {
        V run{};
        const int64_t stop = std::min(entry + kRunEntries, end - kLanes);
        for (; entry < stop; entry += kLanes) {
          prefetch(in_.col + entry, kEntriesAhead);
          prefetch(in_.values + entry, kEntriesAhead);
          V products;
          if (!multiply_vector(products, in_.col + entry, in_.values + entry)) return false;
          run += products;
        }
        total += run;
      }
      if (!add_last(total, entry, end - entry)) return false;
      store(row, sum_of<kLanes>(total));
    }
    return true;
  }

 private:
  using Scalar = Accumulator<T>;
  static constexpr int kLanes = Isa::kBytes / sizeof(Scalar);
  using V = Vector<T, kLanes>;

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
    gather(products, col, std::make_index_sequence<kLanes>());
    products *= weights;
    return true;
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
    using Word = std::conditional_t<sizeof(Scalar) == 8, int64_t, int32_t>;
    using Mask = typename VectorOf<Word, kLanes>::type;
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

  void store(int64_t row, Scalar sum) const {
    // Adding zero keeps an empty row at +0 under a negative alpha.
    Vector<T, 1> result{alpha_ * sum + Scalar{0}};
    if (p_.input.data != nullptr) {
      Vector<T, 1> input;
      Isa::template load<1>(input, static_cast<const T*>(p_.input.data) +
                                       item_ * p_.input.batch_stride + row * p_.input.row_stride);
      result += beta_ * input;
    }
    Isa::template store<1>(static_cast<T*>(p_.out) + item_ * p_.out_batch_stride + row, result);
  }

  const Problem p_;  // a copy, which stores to the output cannot alias
  const int64_t item_;
  const Item<T, Index> in_;  // Index is unsigned, so that a negative column is a large one
  const Index last_column_;
  const Scalar alpha_ = static_cast<Scalar>(p_.alpha);
  const Scalar beta_ = static_cast<Scalar>(p_.beta);
};

template <typename Isa, typename T, typename Index>
bool multiply_some(const Problem& p, int64_t item, int64_t first, int64_t end) {
  return Isa::run([&] { return Dots<Isa, T, Index>(p, item).multiply(first, end); });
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
