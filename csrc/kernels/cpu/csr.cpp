// CSR times dense on the CPU.
//
// Threads take runs of rows with equal shares of entries plus rows. A row is computed in strips of
// up to eight vectors that stay in registers while its entries go by; narrower strips finish the
// width. Bound by the cache level that serves the gather from b.
#include "kernels/cpu/csr.h"

#include <ATen/Parallel.h>

#include <algorithm>
#include <limits>
#include <stdexcept>

#include "kernels/common/indices.h"
#include "kernels/cpu/simd.h"

namespace spmm::cpu {
namespace {

using csr::Problem;

constexpr int kStripVectors = 8;  // half of AVX2's registers; an estimate
// A long row is summed in runs: one running float32 total stops growing near 2^24 terms. The length
// of a run is an estimate.
constexpr int64_t kRunEntries = 2048;
// With fewer multiplications than this, waking a thread costs more than it saves. An estimate.
constexpr int64_t kProductsPerThread = 1 << 15;

template <typename Isa, typename T, typename Index, bool kExtremum>
class Rows {
 public:
  Rows(const Problem& p, int64_t item)
      : p_(p),
        item_(item),
        col_(static_cast<const Index*>(p.col.data) + item * p.col.batch_stride),
        values_(static_cast<const T*>(p.values.data) + item * p.values.batch_stride),
        b_(static_cast<const T*>(p.b.data) + item * p.b.batch_stride),
        sign_(p.reduce == Reduce::kMin ? -1 : 1) {}

  void multiply(int64_t first_row, int64_t end_row) {
    end_ = index_at(p_.crow, item_, first_row);
    for (row_ = first_row; row_ < end_row; ++row_) {
      begin_ = end_;
      end_ = index_at(p_.crow, item_, row_ + 1);
      scale_ = sign_ * static_cast<Scalar>(p_.alpha);
      if (p_.reduce == Reduce::kMean && end_ > begin_) scale_ /= static_cast<Scalar>(end_ - begin_);
      strips<kStripVectors, Isa::kBytes / sizeof(Scalar)>(0);
    }
  }

 private:
  using Scalar = Accumulator<T>;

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
    Isa::template load<1>(value, values_ + entry);
    const Scalar weight = kExtremum ? sign_ * value[0] : value[0];
    const T* from = b_ + col_[entry] * p_.b.row_stride + column;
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
  const Index* const col_;
  const T* const values_;
  const T* const b_;
  const Scalar sign_;
  int64_t row_ = 0;
  int64_t begin_ = 0;
  int64_t end_ = 0;
  Scalar scale_ = 1;
};

// `flatten` inlines the generic code here, where it takes on the function's instruction set.
template <typename T, typename Index, bool kExtremum>
__attribute__((flatten)) void portable_rows(const Problem& p, int64_t item, int64_t first,
                                            int64_t end) {
  Rows<Portable, T, Index, kExtremum>(p, item).multiply(first, end);
}

#ifdef SPMM_AVX2
template <typename T, typename Index, bool kExtremum>
SPMM_AVX2 __attribute__((flatten)) void avx2_rows(const Problem& p, int64_t item, int64_t first,
                                                  int64_t end) {
  Rows<Avx2, T, Index, kExtremum>(p, item).multiply(first, end);
}
#endif

using RowsFunction = void (*)(const Problem&, int64_t, int64_t, int64_t);

template <typename T, typename Index>
RowsFunction select_for(const Problem& p, [[maybe_unused]] Kernel kernel) {
  const bool extremum = p.reduce == Reduce::kMax || p.reduce == Reduce::kMin;
#ifdef SPMM_AVX2
  if (kernel == Kernel::kAvx2) {
    return extremum ? avx2_rows<T, Index, true> : avx2_rows<T, Index, false>;
  }
#endif
  return extremum ? portable_rows<T, Index, true> : portable_rows<T, Index, false>;
}

template <typename Index>
RowsFunction select(const Problem& p, Kernel kernel) {
  switch (p.dtype) {
    case DType::kFloat64:
      return select_for<double, Index>(p, kernel);
    case DType::kFloat32:
      return select_for<float, Index>(p, kernel);
    case DType::kFloat16:
      return select_for<c10::Half, Index>(p, kernel);
    default:
      return select_for<c10::BFloat16, Index>(p, kernel);
  }
}

}  // namespace

Kernel choose(std::optional<Kernel> forced) {
#ifdef SPMM_AVX2
  if (Avx2::available()) return forced.value_or(Kernel::kAvx2);
#endif
  if (forced == Kernel::kAvx2) throw std::invalid_argument("this processor lacks AVX2");
  return Kernel::kPortable;
}

void multiply(const Problem& p, Kernel kernel) {
  const RowsFunction rows =
      p.col.is_int64 ? select<int64_t>(p, kernel) : select<int32_t>(p, kernel);

  // Row r of an item starts at crow[r] + kRowCost * r on a line of work; threads share that line. A
  // row costs as much as 4 entries, and an entry 4 multiplications beyond its width. Both are
  // estimates.
  constexpr int64_t kRowCost = 4;
  const int64_t item_work = p.nnz + kRowCost * p.rows;
  const int64_t grain = ceil_div(kProductsPerThread, p.width + 4);
  at::parallel_for(0, p.batch * item_work, grain, [&](int64_t begin, int64_t end) {
    for (int64_t item = begin / item_work; item * item_work < end; ++item) {
      const auto row_at = [&](int64_t work) {
        return first_where(0, p.rows, [&](int64_t row) {
          return item * item_work + index_at(p.crow, item, row) + kRowCost * row >= work;
        });
      };
      rows(p, item, row_at(begin), row_at(end));
    }
  });
}

}  // namespace spmm::cpu
