// Sparse times sparse on the CPU, row by row with a dense accumulator for each thread.
//
// Threads take runs of rows from a queue. The loop over products has no branch on the data. A row's
// columns come out sorted through a two-level bitmap, whose cost follows their number. Needs valid
// indices, and int32 columns in b.
#include "kernels/cpu/spgemm.h"

#include <ATen/Parallel.h>

#include <algorithm>
#include <atomic>
#include <bit>
#include <numeric>
#include <utility>
#include <vector>

#include "kernels/cpu/simd.h"
#include "kernels/spgemm/intersect.h"

namespace spmm::cpu {
namespace {

using spgemm::Matrix;
using spgemm::Problem;
using spgemm::row_of;
using spgemm::Stretch;

// With fewer products, rows and wanted entries than this, waking a thread costs more than it saves.
// An estimate.
constexpr int64_t kWorkPerThread = 1 << 15;

// Each thread makes a worker, and calls it with rows. `setup` is the number of elements that making
// one clears, at 8 to a unit of work. A thread takes about 256 runs of rows. Both numbers are
// estimates.
template <typename MakeWorker>
void for_each_row(const Problem& p, int64_t setup, const MakeWorker& make_worker) {
  const int64_t work = p.a.rows + p.pattern.nnz + p.a.nnz * (1 + p.b.nnz / (p.b.rows + 1));
  const int64_t threads =
      std::clamp<int64_t>(work / (kWorkPerThread + setup / 8), 1, at::get_num_threads());
  const int64_t run = ceil_div(p.a.rows, 256 * threads);
  std::atomic<int64_t> next = 0;
  at::parallel_for(0, threads, 1, [&](int64_t /*first*/, int64_t /*end*/) {
    auto worker = make_worker();
    for (int64_t first = next.fetch_add(run); first < p.a.rows; first = next.fetch_add(run)) {
      for (int64_t row = first; row < std::min(first + run, p.a.rows); ++row) worker(row);
    }
  });
}

// Calls `visit` with the position of each of a row's entries, and the row of b that it refers to.
template <typename Visit>
inline void for_each_source(const Problem& p, int64_t row, const Visit& visit) {
  const Stretch entries = row_of(p.a, row);
  for (int64_t entry = entries.begin; entry < entries.end; ++entry) {
    visit(entry, row_of(p.b, index_at(p.a.col, entry)));
  }
}

// A thread's dense accumulator. Long rows add in double precision.
template <typename T>
class Sums {
 public:
  explicit Sums(const Problem& p) : p_(p) {}

  // Calls `body` with an array of a sum for each column, all zero when it is first used.
  template <typename Body>
  void with_array(int64_t row, const Body& body) {
    const auto use = [&](auto& sums) {
      sums.resize(p_.b.columns);
      body(sums.data());
    };
    if (sizeof(T) == 8 || row_of(p_.a, row).length() >= spgemm::kLongEntries) return use(wide_);
    use(narrow_);
  }

  // Adds the row's products, and calls `visit` with the column of each.
  template <typename Scalar, typename Visit>
  void add(int64_t row, Scalar* sums, Visit& visit) const {
    const auto* columns = static_cast<const int32_t*>(p_.b.col.data);
    const auto* values = static_cast<const T*>(p_.b.values);
    for_each_source(p_, row, [&](int64_t entry, Stretch source) {
      const auto weight = static_cast<Scalar>(static_cast<const T*>(p_.a.values)[entry]);
      Visit own = visit;  // so that its state stays in registers
      for (int64_t i = source.begin; i < source.end; ++i) {
        const int32_t column = columns[i];
        sums[column] += weight * static_cast<Scalar>(values[i]);
        own(column);
      }
      visit = own;
    });
  }

 private:
  const Problem& p_;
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
  RowFiller(const Problem& p, const int64_t* crow, const spgemm::Result& result)
      : crow_(crow),
        result_(result),
        sums_(p),
        sorter_(p.b.columns),
        last_row_(p.b.columns, UINT32_MAX) {}

  void operator()(int64_t row) {
    const int64_t first = crow_[row];
    const int64_t count = crow_[row + 1] - first;
    if (std::ssize(found_) <= count) found_.resize(count + 1);
    int32_t* columns = found_.data();
    sums_.with_array(row, [&](auto* sums) {
      Collect collect{last_row_.data(), static_cast<uint32_t>(row), columns};
      sums_.add(row, sums, collect);
      sorter_.sort(columns, count);
      T* values = static_cast<T*>(result_.values) + first;
      for (int64_t i = 0; i < count; ++i) {
        values[i] = static_cast<Accumulator<T>>(std::exchange(sums[columns[i]], 0));
      }
    });
    if (result_.is_int64) {
      std::copy_n(columns, count, static_cast<int64_t*>(result_.col) + first);
    } else {
      std::copy_n(columns, count, static_cast<int32_t*>(result_.col) + first);
    }
  }

 private:
  const int64_t* crow_;
  const spgemm::Result& result_;
  Sums<T> sums_;
  Sorter sorter_;
  std::vector<uint32_t> last_row_;
  std::vector<int32_t> found_;
};

}  // namespace

void count_product(const Problem& p, int64_t* crow) {
  const auto* columns = static_cast<const int32_t*>(p.b.col.data);
  const bool distinct = order_of(p.b) == spgemm::Order::kCanonical;
  for_each_row(p, p.b.columns, [&] {
    return [&, last_rows = std::vector<uint32_t>(p.b.columns, UINT32_MAX)](int64_t row) mutable {
      const bool copies_a_row = distinct && row_of(p.a, row).length() == 1;
      uint32_t* last_row = last_rows.data();
      int64_t count = 0;
      for_each_source(p, row, [&, own = static_cast<uint32_t>(row)](int64_t, Stretch source) {
        if (copies_a_row) count = source.length();
        for (int64_t i = source.begin; !copies_a_row && i < source.end; ++i) {
          count += static_cast<int>(std::exchange(last_row[columns[i]], own) != own);
        }
      });
      crow[row + 1] = count;
    };
  });
  crow[0] = 0;
  std::partial_sum(crow, crow + p.a.rows + 1, crow);
}

void fill_product(const Problem& p, const int64_t* crow, const spgemm::Result& result) {
  dispatch_element(p.dtype, [&]<typename T>(T) {
    for_each_row(p, p.b.columns, [&] { return RowFiller<T>(p, crow, result); });
  });
}

// Columns outside the pattern gather sums too, which nothing reads before they are cleared.
void fill_pattern(const Problem& p, void* values) {
  dispatch_element(p.dtype, [&]<typename T>(T) {
    for_each_row(p, p.b.columns, [&] {
      return [&, arrays = Sums<T>(p)](int64_t row) mutable {
        const Stretch wanted = row_of(p.pattern, row);
        if (wanted.length() == 0) return;
        arrays.with_array(row, [&](auto* sums) {
          for (int64_t i = wanted.begin; i < wanted.end; ++i) sums[index_at(p.pattern.col, i)] = 0;
          Ignore ignore;
          arrays.add(row, sums, ignore);
          for (int64_t i = wanted.begin; i < wanted.end; ++i) {
            const auto sum = static_cast<Accumulator<T>>(sums[index_at(p.pattern.col, i)]);
            static_cast<T*>(values)[i] = sum;
          }
        });
      };
    });
  });
}

void intersect(const Problem& p, void* values, bool* found) {
  dispatch_element(p.dtype, [&]<typename T>(T) {
    const auto one_row = [&](int64_t row) {
      const Stretch wanted = row_of(p.pattern, row);
      for (int64_t entry = wanted.begin; entry < wanted.end; ++entry) {
        double sum = 0;
        found[entry] = false;
        const Stretch in_b = row_of(p.b, index_at(p.pattern.col, entry));
        spgemm::for_each_meeting(p, row_of(p.a, row), in_b, 0, 1, [&](int64_t i, int64_t j) {
          sum += static_cast<double>(static_cast<const T*>(p.a.values)[i]) *
                 static_cast<double>(static_cast<const T*>(p.b.values)[j]);
          found[entry] = true;
        });
        static_cast<T*>(values)[entry] = static_cast<Accumulator<T>>(sum);
      }
    };
    for_each_row(p, 0, [&] { return one_row; });
  });
}

spgemm::Order order_of(const Matrix& m) {
  spgemm::Order order = spgemm::Order::kCanonical;
  for (int64_t row = 0; row < m.rows; ++row) {
    const Stretch entries = row_of(m, row);
    for (int64_t i = entries.begin + 1; i < entries.end; ++i) {
      const int64_t step = index_at(m.col, i) - index_at(m.col, i - 1);
      if (step < 0) return spgemm::Order::kUnsorted;
      if (step == 0) order = spgemm::Order::kSorted;
    }
  }
  return order;
}

}  // namespace spmm::cpu
