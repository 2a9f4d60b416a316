// CSR times dense on the CPU, with any reduction. Needs sound indices, and adjacent columns in b.
//
// Threads take runs of rows with equal shares of entries plus rows. A row is computed in strips of
// up to eight vectors that stay in registers while its entries go by; narrower strips finish the
// width. Bound by the cache level that serves the gather from b.
#include <algorithm>
#include <cmath>
#include <limits>

#include "kernels/cpu/kernels.h"
#include "kernels/cpu/simd.h"

namespace spmm::cpu {
namespace {

using csr::Problem;

constexpr int kStripVectors = 8;  // half of AVX2's registers; an estimate

template <typename Isa, typename T, typename Index, bool kExtremum>
class Rows {
 public:
  Rows(const Problem& p, int64_t item)
      : p_(p), item_(item), in_(p, item), sign_(p.reduce == Reduce::kMin ? -1 : 1) {}

  void multiply(int64_t first_row, int64_t end_row) {
    const bool leaves_zeros = p_.input.data == nullptr && p_.out_row_stride == p_.width &&
                              std::isfinite(static_cast<Scalar>(p_.alpha));
    end_ = index_at(p_.crow, item_, first_row);
    for (row_ = first_row; row_ < end_row; ++row_) {
      const int64_t first = row_;
      begin_ = end_;
      end_ = index_at(p_.crow, item_, row_ + 1);
      if (begin_ == end_ && leaves_zeros) {
        while (row_ + 1 < end_row && index_at(p_.crow, item_, row_ + 2) == end_) ++row_;
        clear(first, row_ + 1);
        continue;
      }
      scale_ = sign_ * static_cast<Scalar>(p_.alpha);
      if (p_.reduce == Reduce::kMean && end_ > begin_) scale_ /= static_cast<Scalar>(end_ - begin_);
      strips<kStripVectors, Isa::kBytes / sizeof(Scalar)>(0);
    }
  }

 private:
  using Scalar = Accumulator<T>;

  void clear(int64_t first_row, int64_t end_row) const {
    T* out = static_cast<T*>(p_.out) + item_ * p_.out_batch_stride;
    std::fill(out + first_row * p_.width, out + end_row * p_.width, T{});
  }

  template <int kVectors, int kLanes>
  void strips(int64_t column) const {
    constexpr int64_t kWidth = int64_t{kVectors} * kLanes;
    for (; column + kWidth <= p_.width; column += kWidth) strip<kVectors, kLanes>(column);
    if (column == p_.width) return;
    if constexpr (kVectors > 1) {
      strips<kVectors / 2, kLanes>(column);
    } else if constexpr (kLanes > 1) {
      strips<1, kLanes / 2>(column);
    }
  }

  // A minimum is the negated maximum over negated weights. A NaN stays, as in torch.amax.
  template <typename V>
  static void combine(V& total, const V& x) {
    if constexpr (kExtremum) {
      total = ((x > total) | (x != x)) ? x : total;  // NOLINT(misc-redundant-expression)
    } else {
      total += x;
    }
  }

  template <int kVectors, int kLanes>
  void accumulate(Vector<T, kLanes> (&totals)[kVectors], int64_t entry, int64_t column) const {
    Vector<T, 1> value;
    Isa::template load<1>(value, in_.values + entry);
    const Scalar weight = kExtremum ? sign_ * value[0] : value[0];
    const T* from = in_.b + in_.col[entry] * p_.b.row_stride + column;
#pragma GCC unroll 8
    for (int i = 0; i < kVectors; ++i) {
      Vector<T, kLanes> x;
      Isa::template load<kLanes>(x, from + i * kLanes);
      combine(totals[i], weight * x);
    }
  }

  template <int kVectors, int kLanes>
  void reduce_run(Vector<T, kLanes> (&totals)[kVectors], int64_t entry, int64_t end,
                  int64_t column) const {
    using V = Vector<T, kLanes>;
    const Scalar start = kExtremum && end > entry ? -std::numeric_limits<Scalar>::infinity() : 0;
    for (V& total : totals) total = V{} + start;
    // A narrow strip keeps two totals, so that it does not wait on one chain of additions.
    if constexpr (kVectors < kStripVectors) {
      V others[kVectors];
      for (V& other : others) other = V{} + start;
      for (; entry + 1 < end; entry += 2) {
        accumulate<kVectors, kLanes>(totals, entry, column);
        accumulate<kVectors, kLanes>(others, entry + 1, column);
      }
      for (int i = 0; i < kVectors; ++i) combine(totals[i], others[i]);
    }
    for (; entry < end; ++entry) accumulate<kVectors, kLanes>(totals, entry, column);
  }

  template <int kVectors, int kLanes>
  void strip(int64_t column) const {
    using V = Vector<T, kLanes>;
    V totals[kVectors];
    reduce_run<kVectors, kLanes>(totals, begin_, std::min(begin_ + kRunEntries, end_), column);
    for (int64_t entry = begin_ + kRunEntries; entry < end_; entry += kRunEntries) {
      V run[kVectors];
      reduce_run<kVectors, kLanes>(run, entry, std::min(entry + kRunEntries, end_), column);
      for (int i = 0; i < kVectors; ++i) combine(totals[i], run[i]);
    }

    T* out = static_cast<T*>(p_.out) + item_ * p_.out_batch_stride + row_ * p_.out_row_stride;
#pragma GCC unroll 8
    for (int i = 0; i < kVectors; ++i) {
      // Adding zero keeps an empty row at +0 under a negative scale.
      const V result = scale_ * totals[i] + Scalar{0};
      const int64_t first = column + int64_t{i} * kLanes;
      if (p_.input.data == nullptr) {
        Isa::template store<kLanes>(out + first, result);
        continue;
      }
      V input;
      load_input<kLanes>(input, first);
      Isa::template store<kLanes>(out + first, result + static_cast<Scalar>(p_.beta) * input);
    }
  }

  template <int kLanes>
  void load_input(Vector<T, kLanes>& to, int64_t column) const {
    const T* from = static_cast<const T*>(p_.input.data) + item_ * p_.input.batch_stride +
                    row_ * p_.input.row_stride + column * p_.input.col_stride;
    T gathered[kLanes];
    for (int i = 0; i < kLanes; ++i) gathered[i] = from[i * p_.input.col_stride];
    Isa::template load<kLanes>(to, gathered);
  }

  const Problem p_;  // a copy, which stores to the output cannot alias
  const int64_t item_;
  const Item<T, Index> in_;
  const Scalar sign_;
  int64_t row_ = 0;
  int64_t begin_ = 0;
  int64_t end_ = 0;
  Scalar scale_ = 1;
};

template <typename Isa, typename T, typename Index, bool kExtremum>
void multiply_some(const Problem& p, int64_t item, int64_t first, int64_t end) {
  Isa::run([&] { Rows<Isa, T, Index, kExtremum>(p, item).multiply(first, end); });
}

}  // namespace

void multiply_by_strips(const Problem& p, Kernel kernel) {
  const bool extremum = p.reduce == Reduce::kMax || p.reduce == Reduce::kMin;
  for_shares(p, dispatch<Avx2>(kernel, p.dtype, [&]<typename Isa, typename T>() {
               if (p.col.is_int64) {
                 return extremum ? multiply_some<Isa, T, int64_t, true>
                                 : multiply_some<Isa, T, int64_t, false>;
               }
               return extremum ? multiply_some<Isa, T, int32_t, true>
                               : multiply_some<Isa, T, int32_t, false>;
             }));
}

}  // namespace spmm::cpu
