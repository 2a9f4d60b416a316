// CSR times dense on the CPU.
#pragma once

#include <string>

#include "kernels/cpu/processor.h"
#include "kernels/csr/problem.h"

namespace spmm::cpu {

// The first rule that the index arrays break, with its row, or nothing. Reads only the problem's
// sizes, `crow` and, if asked to, `col`.
std::optional<std::string> find_index_fault(const csr::Problem& problem, bool with_columns = true);

// Whether dots.cpp takes the product: a sum over a vector.
inline bool takes_dots(const csr::Problem& p) {
  return p.reduce == Reduce::kSum && p.width == 1 && p.nnz > 0 &&
         (p.b.row_stride == 1 || p.inner == 1);
}

// Whether dots.cpp, with vectors of so many lanes, takes the rows in blocks. On a Zen 3 that saves
// up to 8 ns a row and costs 0.08 an entry; near these mean lengths, regular rows break even.
inline bool has_short_rows(const csr::Problem& p, int lanes) {
  return p.nnz < (lanes >= 8 ? 32 : 3 * lanes) * p.rows;
}

// Whether panels.cpp takes it: a linear layer's sum, whose result is column-major.
inline bool takes_panels(const csr::Problem& p) {
  return p.reduce == Reduce::kSum && p.width > 1 && p.out_row_stride == 1 && p.batch == 1 &&
         !p.col.is_int64 && p.nnz > 0 && (p.input.data == nullptr || p.input.col_stride == 0);
}

// The columns of b in the next panel, when so many are left: a power of two, up to four vectors.
inline int panel_width(int64_t left, DType dtype, Kernel kernel) {
  return power_of_two_up_to(left < 4 ? 4 : left,
                            4 * vector_bytes(kernel) / accumulator_bytes(dtype));
}

// Row r starts at crow[r] + kRowCost * r on a line of work, which threads share. An estimate.
constexpr int64_t kRowCost = 4;

inline int64_t item_work(const csr::Problem& p) { return p.nnz + kRowCost * p.rows; }

// The fewest elements that a thread is woken to copy, or multiplications to do. An estimate.
constexpr int64_t kLeastElements = 1 << 15;

// In multiplications. An estimate.
inline int64_t entry_cost(const csr::Problem& p) { return p.width + 4; }

// The least of that line for a thread.
inline int64_t least_share(const csr::Problem& p) {
  return ceil_div(kLeastElements, entry_cost(p));
}

inline int64_t most_threads(const csr::Problem& p) {
  return ceil_div(p.batch * item_work(p), least_share(p));
}

// Returns what `find_index_fault` does, and with a fault the result is undefined. Unless it takes
// panels, it needs adjacent columns in b and in the result. Each output is summed by one thread in
// a fixed order, so it does not depend on the number of threads. The activation is left out.
std::optional<std::string> multiply(const csr::Problem& problem, Kernel kernel);

// Writes some contiguous rows of one matrix that has columns, and returns any fault as above.
std::optional<std::string> expand(const csr::Problem& problem, int64_t first, int64_t rows,
                                  void* to);

}  // namespace spmm::cpu
