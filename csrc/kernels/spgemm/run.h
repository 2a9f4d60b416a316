// The CUDA entry points of sparse times sparse. Each enqueues its kernels and returns.
#pragma once

#include <cuda_runtime_api.h>

#include "kernels/common/gpu.h"
#include "kernels/spgemm/choice.h"
#include "kernels/spgemm/problem.h"

namespace spmm::spgemm {

constexpr int64_t kHugeRow = 1 << 14;

// What the host waits for. It lies in pinned memory, at an address that the device can use.
struct Report {
  int64_t nnz;
  int64_t longest;  // the entries in a's longest row, or 0 unless they are over kHugeRow
  bool is_valid;    // whether all index arrays keep the rules of CSR
  Order order[3];   // of a, b and the pattern
};

struct Call {
  Problem problem;
  Limits limits;
  Gpu gpu;
  void* scratch;  // scratch_bytes(problem) bytes, kept from `count` to `fill`
  cudaStream_t stream;
};

int64_t scratch_bytes(const Problem& problem);

// Checks the indices, and counts the entries of the result. a and b must have entries. It counts
// nothing if the report's `longest` is over `most_entries`.
void count(const Call& call, int64_t most_entries, Report* report);

// Writes the result that `count` measured. If `ordered`, products are added in a fixed order:
// except in long rows, that of their entries in a, and then in b.
void fill(const Call& call, const Result& result, bool ordered);

// With these arrays, `sums` times `parts` is a. `parts` shares a's entries, but its rows of over
// kHugeRow are cut at the multiples of kLongEntries. `sums` holds ones, as accumulators.
struct Cut {
  int64_t parts;        // rows_when_cut(a)
  int64_t* parts_crow;  // parts + 1
  int64_t* sums_crow;   // a.rows + 1
  int64_t* sums_col;    // parts
  void* sums_values;    // parts
};

inline int64_t rows_when_cut(const Matrix& a) { return a.rows + (a.nnz - 1) / kLongEntries; }

// a must have entries, and valid indices.
void cut_rows(const Problem& problem, const Cut& cut, cudaStream_t stream);

// Writes the pattern.nnz values at the pattern's entries, adding in the fixed order of `fill`. Bad
// indices fail an assertion.
void fill_pattern(const Call& call, void* values);

// Only checks the indices of the problem's matrices, whose shapes need not fit together or stay
// within the limits of problem.h. With no report, bad ones fail an assertion. `scratch` holds
// kSurveyScratchBytes.
constexpr int64_t kSurveyScratchBytes = 4096;
void survey(const Problem& problem, const Gpu& gpu, void* scratch, Report* report,
            cudaStream_t stream);

// For each entry (i, j) of the pattern, the sum over the columns that row i of a shares with row j
// of b, which is thus transposed; and whether they share any. `values` and `found` have pattern.nnz
// elements each. a and b must be valid and sorted.
void intersect(const Problem& problem, const Gpu& gpu, void* values, bool* found,
               cudaStream_t stream);

}  // namespace spmm::spgemm
