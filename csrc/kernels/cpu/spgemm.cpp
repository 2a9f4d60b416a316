// Sparse times sparse on the CPU, row by row with a dense accumulator for each thread.
//
// Threads take runs of rows from a queue. The loop over products has no branch on the data. A row's
// columns come out sorted through a two-level bitmap, whose cost follows their number. Needs valid
// indices, and int32 columns in b.
#include "kernels/cpu/spgemm.h"

#include <algorithm>
#include <atomic>
#include <bit>
#include <functional>
#include <numeric>
#include <utility>
#include <vector>

#include "kernels/cpu/simd.h"
#include "kernels/cpu/watch.h"
#include "kernels/spgemm/intersect.h"

namespace spmm::cpu {
namespace {

using spgemm::Matrix;
using spgemm::Order;
using spgemm::Problem;
using spgemm::row_of;
using spgemm::Stretch;

// With fewer products, rows and wanted entries than this, waking a thread costs more than it saves.
// An estimate.
constexpr int64_t kWorkPerThread = 1 << 15;

// Rows of b are asked for so many entries of a ahead, and their pointers twice as far. An estimate.
constexpr int64_t kSourcesAhead = 8;

// The first row from `row` to `end` that has entries, or `end`.
int64_t next_filled_row(const Matrix& m, int64_t row, int64_t end) {
  const int64_t start = index_at(m.crow, row);
  const auto is_filled = [&](int64_t each) { return index_at(m.crow, each + 1) > start; };
  int64_t reach = 1;
  while (row + reach < end && !is_filled(row + reach - 1)) reach *= 2;
  return first_where(row + reach / 2, std::min(row + reach, end), is_filled);
}

// Each thread makes a worker, and calls it with rows for which `rows_of` has entries; a call
// returns its work. `setup` is the number of elements that making one clears, at 8 to a unit of
// work. A thread takes about 256 runs of rows. Both numbers are estimates.
template <typename MakeWorker>
void for_each_row(const Problem& p, const Matrix& rows_of, int64_t setup,
                  const MakeWorker& make_worker) {
  const int64_t work = p.a.rows / 8 + p.pattern.nnz + p.a.nnz * (1 + p.b.nnz / (p.b.rows + 1));
  const int64_t threads =
      std::clamp<int64_t>(work / (kWorkPerThread + setup / 8), 1, at::get_num_threads());
  const int64_t run = ceil_div(p.a.rows, 256 * threads);
  std::atomic<int64_t> next = 0;
  watched_for(threads, 1, [&](int64_t /*first*/, int64_t /*end*/, Meter& meter) {
    auto worker = make_worker();
    for (int64_t row = next.fetch_add(run); row < p.a.rows; row = next.fetch_add(run)) {
      for (const int64_t end = std::min(row + run, p.a.rows); row < end; ++row) {
        row = next_filled_row(rows_of, row, end);
        if (row < end) meter.add(worker(row));
      }
    }
  });
}

// Calls `visit` with the position of each of a row's entries, and the row of b that it refers to.
// Returns the row's products.
template <typename Visit>
inline int64_t for_each_source(const Problem& p, int64_t row, const Visit& visit) {
  const Stretch entries = row_of(p.a, row);
  int64_t products = 0;
  for (int64_t entry = entries.begin; entry < entries.end; ++entry) {
    if (entry + 2 * kSourcesAhead < p.a.nnz) {
      const int64_t latest = index_at(p.a.col, entry + 2 * kSourcesAhead);
      prefetch(static_cast<const int32_t*>(p.b.crow.data), p.b.crow.is_int64 ? 2 * latest : latest);
      const int64_t later = index_at(p.b.crow, index_at(p.a.col, entry + kSourcesAhead));
      prefetch(static_cast<const int32_t*>(p.b.col.data), later);
      prefetch(static_cast<const char*>(p.b.values), later * element_bytes(p.dtype));
    }
    const Stretch source = row_of(p.b, index_at(p.a.col, entry));
    visit(entry, source);
    products += source.length();
  }
  return products;
}

// Counts the distinct columns of rows of b, over all the calls that have one `mark`.
class Counter {
 public:
  explicit Counter(const Matrix& b)
      : columns_(static_cast<const int32_t*>(b.col.data)), marks_(b.columns, UINT32_MAX) {}

  int64_t new_columns(Stretch source, int64_t mark) {
    const auto own = static_cast<uint32_t>(mark);
    uint32_t* marks = marks_.data();
    int64_t count = 0;
    for (int64_t i = source.begin; i < source.end; ++i) {
      count += static_cast<int>(std::exchange(marks[columns_[i]], own) != own);
    }
    return count;
  }

 private:
  const int32_t* columns_;
  std::vector<uint32_t> marks_;
};

// A thread's dense accumulator. Rows that may pile up add in double precision.
template <typename T>
class Sums {
 public:
  Sums(const Problem& p, Order b_order) : p_(p), b_order_(b_order) {}

  // Calls `body` with an array of a sum for each column, all zero when it is first used.
  template <typename Body>
  int64_t with_array(int64_t row, const Body& body) {
    const auto use = [&](auto& sums) {
      sums.resize(p_.b.columns);
      return body(sums.data());
    };
    const int64_t products =
        b_order_ == Order::kCanonical ? 0 : for_each_source(p_, row, [](int64_t, Stretch) {});
    const bool is_wide =
        sizeof(T) == 8 || spgemm::may_pile_up(row_of(p_.a, row).length(), products, b_order_);
    return is_wide ? use(wide_) : use(narrow_);
  }

  // Adds an entry of a times those of a stretch of b, and calls `visit` with the column of each.
  template <typename Scalar, typename Visit>
  void add(int64_t entry, Stretch source, Scalar* sums, Visit& visit) const {
    const auto* columns = static_cast<const int32_t*>(p_.b.col.data);
    const auto* values = static_cast<const T*>(p_.b.values);
    const auto weight = static_cast<Scalar>(static_cast<const T*>(p_.a.values)[entry]);
    Visit own = visit;  // so that its state stays in registers
    for (int64_t i = source.begin; i < source.end; ++i) {
      const int32_t column = columns[i];
      sums[column] += weight * static_cast<Scalar>(values[i]);
      own(column);
    }
    visit = own;
  }

 private:
  const Problem& p_;
  Order b_order_;
  std::vector<float> narrow_;
  std::vector<double> wide_;
};

// Lists each column once. `found` needs room for one more than the row's distinct columns.
struct Collect {
  uint32_t* last_row;
  uint32_t row;
  int32_t* found;

  void operator()(int32_t column) {
    *found = column;
    found += static_cast<int>(last_row[column] != row);
    last_row[column] = row;
  }
};

struct Ignore {
  void operator()(int32_t /*column*/) const {}
};

// Sorts distinct columns through a two-level bitmap. std::sort takes up to 8 columns, and those
// spread over more than 16 words of the upper level each. Both limits are estimates.
class Sorter {
 public:
  explicit Sorter(int64_t columns) : low_(columns / 64 + 1), high_(columns / 4096 + 1) {}

  void sort(int32_t* columns, int64_t count) {
    if (count <= 8) return std::sort(columns, columns + count);
    int32_t least = columns[0];
    int32_t most = least;
    for (int64_t i = 0; i < count; ++i) {
      least = std::min(least, columns[i]);
      most = std::max(most, columns[i]);
    }
    if ((most - least) / 4096 > 16 * count) return std::sort(columns, columns + count);
    for (int64_t i = 0; i < count; ++i) {
      const auto column = static_cast<uint32_t>(columns[i]);
      low_[column / 64] |= uint64_t{1} << column % 64;
      high_[column / 4096] |= uint64_t{1} << column / 64 % 64;
    }
    for (int32_t block = least / 4096; block <= most / 4096; ++block) {
      for (uint64_t words = std::exchange(high_[block], 0); words != 0; words &= words - 1) {
        const int32_t word = block * 64 + std::countr_zero(words);
        for (uint64_t bits = std::exchange(low_[word], 0); bits != 0; bits &= bits - 1) {
          *columns++ = word * 64 + std::countr_zero(bits);
        }
      }
    }
  }

 private:
  std::vector<uint64_t> low_;
  std::vector<uint64_t> high_;
};

template <typename T>
class RowFiller {
 public:
  RowFiller(const Problem& p, Order b_order, const int64_t* crow, const spgemm::Result& result)
      : p_(p),
        crow_(crow),
        result_(result),
        sums_(p, b_order),
        sorter_(p.b.columns),
        last_row_(p.b.columns, UINT32_MAX) {}

  int64_t operator()(int64_t row) {
    const int64_t first = crow_[row];
    const int64_t count = crow_[row + 1] - first;
    if (std::ssize(found_) <= count) found_.resize(count + 1);
    int32_t* columns = found_.data();
    const int64_t products = sums_.with_array(row, [&](auto* sums) {
      Collect collect{last_row_.data(), static_cast<uint32_t>(row), columns};
      const int64_t added = for_each_source(
          p_, row, [&](int64_t entry, Stretch source) { sums_.add(entry, source, sums, collect); });
      sorter_.sort(columns, count);
      T* values = static_cast<T*>(result_.values) + first;
      for (int64_t i = 0; i < count; ++i) {
        values[i] = static_cast<Accumulator<T>>(std::exchange(sums[columns[i]], 0));
      }
      return added;
    });
    if (result_.is_int64) {
      std::copy_n(columns, count, static_cast<int64_t*>(result_.col) + first);
    } else {
      std::copy_n(columns, count, static_cast<int32_t*>(result_.col) + first);
    }
    return products;
  }

 private:
  const Problem& p_;
  const int64_t* crow_;
  const spgemm::Result& result_;
  Sums<T> sums_;
  Sorter sorter_;
  std::vector<uint32_t> last_row_;
  std::vector<int32_t> found_;
};

// Columns outside the pattern gather sums too, which nothing reads before they are cleared.
template <typename T>
class PatternFiller {
 public:
  PatternFiller(const Problem& p, Order b_order, void* values)
      : p_(p),
        b_is_sorted_(b_order != Order::kUnsorted),
        values_(static_cast<T*>(values)),
        sums_(p, b_order) {}

  int64_t operator()(int64_t row) {
    const Stretch wanted = row_of(p_.pattern, row);
    const auto column = [&](int64_t entry) { return index_at(p_.pattern.col, entry); };
    distinct_.clear();
    return sums_.with_array(row, [&](auto* sums) {
      for (int64_t i = wanted.begin; i < wanted.end; ++i) sums[column(i)] = 0;
      Ignore ignore;
      const int64_t products = for_each_source(p_, row, [&](int64_t entry, Stretch source) {
        if (!b_is_sorted_ || source.length() < kProductsForSearch * wanted.length()) {
          return sums_.add(entry, source, sums, ignore);
        }
        for (const int64_t each : distinct_columns(wanted)) {
          const int64_t begin = first_at_least(p_.b.col, source.begin, source.end, each);
          source.begin = begin;
          while (source.begin < source.end && index_at(p_.b.col, source.begin) == each)
            ++source.begin;
          sums_.add(entry, {begin, source.begin}, sums, ignore);
        }
      });
      for (int64_t i = wanted.begin; i < wanted.end; ++i) {
        values_[i] = static_cast<Accumulator<T>>(sums[column(i)]);
      }
      return products + wanted.length();
    });
  }

 private:
  const std::vector<int64_t>& distinct_columns(Stretch wanted) {
    if (!distinct_.empty()) return distinct_;
    for (int64_t i = wanted.begin; i < wanted.end; ++i) {
      distinct_.push_back(index_at(p_.pattern.col, i));
    }
    std::sort(distinct_.begin(), distinct_.end());
    distinct_.erase(std::unique(distinct_.begin(), distinct_.end()), distinct_.end());
    return distinct_;
  }

  const Problem& p_;
  bool b_is_sorted_;
  T* values_;
  Sums<T> sums_;
  std::vector<int64_t> distinct_;  // the present row's columns in order, once they are needed
};

}  // namespace

double count_products(const Problem& p) {
  const auto count = [&](int64_t begin, int64_t end, double /*zero*/) {
    uint64_t products = 0;  // of under 2^32 for each entry
    for (int64_t entry = begin; entry < end; ++entry) {
      products += row_of(p.b, index_at(p.a.col, entry)).length();
    }
    return static_cast<double>(products);
  };
  return at::parallel_reduce(0, p.a.nnz, kWorkPerThread, 0.0, count, std::plus());
}

int64_t least_entries(const Problem& p) {
  Counter counter(p.b);
  std::vector<uint32_t> lengths(p.b.rows);
  for (int64_t row = 0; row < p.b.rows; ++row) {
    lengths[row] = counter.new_columns(row_of(p.b, row), row);
  }
  int64_t entries = 0;
  for (int64_t row = 0; row < p.a.rows; ++row) {
    const Stretch sources = row_of(p.a, row);
    uint32_t longest = 0;
    for (int64_t i = sources.begin; i < sources.end; ++i) {
      longest = std::max(longest, lengths[index_at(p.a.col, i)]);
    }
    entries += longest;
  }
  return entries;
}

bool count_product(const Problem& p, int64_t* crow) {
  std::atomic<bool> order_matters = false;
  std::fill_n(crow, p.a.rows + 1, 0);
  for_each_row(p, p.a, p.b.columns, [&] {
    return [&, counter = Counter(p.b)](int64_t row) mutable {
      int64_t count = 0;
      const int64_t products = for_each_source(
          p, row, [&](int64_t, Stretch source) { count += counter.new_columns(source, row); });
      crow[row + 1] = count;
      if (products >= spgemm::kLongEntries && row_of(p.a, row).length() < spgemm::kLongEntries) {
        order_matters = true;
      }
      return products;
    };
  });
  std::partial_sum(crow, crow + p.a.rows + 1, crow);
  return order_matters;
}

void fill_product(const Problem& p, Order b_order, const int64_t* crow,
                  const spgemm::Result& result) {
  dispatch_element(p.dtype, [&]<typename T>(T) {
    for_each_row(p, p.a, p.b.columns, [&] { return RowFiller<T>(p, b_order, crow, result); });
  });
}

void fill_pattern(const Problem& p, Order b_order, void* values) {
  dispatch_element(p.dtype, [&]<typename T>(T) {
    for_each_row(p, p.pattern, p.b.columns, [&] { return PatternFiller<T>(p, b_order, values); });
  });
}

void intersect(const Problem& p, void* values, bool* found) {
  dispatch_element(p.dtype, [&]<typename T>(T) {
    const auto one_row = [&](int64_t row) {
      const Stretch wanted = row_of(p.pattern, row);
      const Stretch in_a = row_of(p.a, row);
      int64_t work = wanted.length();
      for (int64_t entry = wanted.begin; entry < wanted.end; ++entry) {
        double sum = 0;
        found[entry] = false;
        const Stretch in_b = row_of(p.b, index_at(p.pattern.col, entry));
        spgemm::for_each_meeting(p, in_a, in_b, 0, 1, [&](int64_t i, int64_t j) {
          sum += static_cast<double>(static_cast<const T*>(p.a.values)[i]) *
                 static_cast<double>(static_cast<const T*>(p.b.values)[j]);
          found[entry] = true;
          ++work;
        });
        static_cast<T*>(values)[entry] = static_cast<Accumulator<T>>(sum);
        work += std::min(in_a.length(), in_b.length());
      }
      return work;
    };
    for_each_row(p, p.pattern, 0, [&] { return one_row; });
  });
}

Order order_of(const Matrix& m) {
  Order order = Order::kCanonical;
  for (int64_t row = 0; row < m.rows; ++row) {
    const Stretch entries = row_of(m, row);
    for (int64_t i = entries.begin + 1; i < entries.end; ++i) {
      const int64_t step = index_at(m.col, i) - index_at(m.col, i - 1);
      if (step < 0) return Order::kUnsorted;
      if (step == 0) order = Order::kSorted;
    }
  }
  return order;
}

}  // namespace spmm::cpu
