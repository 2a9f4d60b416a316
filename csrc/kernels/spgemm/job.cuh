// What the kernels of one product share: the operands, and the scratch in which they hand on work.
#pragma once

#include "kernels/common/gpu.h"
#include "kernels/common/launch.cuh"
#include "kernels/common/numeric.cuh"
#include "kernels/spgemm/run.h"

namespace spmm::spgemm {

constexpr int kBlockThreads = kBlockWarps * kWarp;
constexpr int kCommonPieces = 2048;  // the most pieces of rows that are not long; an estimate
constexpr int kSectionRows = 1024;   // rows whose offsets one block adds up

// What the survey found in one matrix.
struct Findings {
  unsigned long long falls;    // neighbours in a row whose columns decrease
  unsigned long long ties;     // neighbours in a row whose columns are equal
  unsigned long long longest;  // the longest row, if it is over kHugeRow

  __device__ Order order() const {
    return falls != 0 ? Order::kUnsorted : ties != 0 ? Order::kSorted : Order::kCanonical;
  }
};

struct alignas(128) Counter {
  uint32_t value;
};

// The work of one phase: the rows of each level, then the pieces, then groups of adjacent rows.
struct Queues {
  static constexpr int kPieces = kLevels;
  static constexpr int kGroups = kLevels + 1;

  uint32_t listed[kLevels];
  Counter taken[kLevels + 2];
};

// The findings and counters of a call, which are all zero at its start.
struct State {
  Findings findings[3];  // of a, b and the pattern
  uint32_t faulty;
  uint32_t pieces;
  uint32_t blocks_done;
  Queues queues[2];  // for counting, and for values

  __device__ void write(Report* report, int64_t nnz) const {
    *report = {nnz,
               static_cast<int64_t>(findings[0].longest),
               faulty == 0,
               {findings[0].order(), findings[1].order(), findings[2].order()}};
  }
};
static_assert(sizeof(State) <= kSurveyScratchBytes);

// The findings that the row kernels keep in registers.
struct Facts {
  Order b_order;
  bool pattern_is_sorted;
  uint32_t longest_b_row;  // 0 unless it is over kHugeRow

  __device__ explicit Facts(const State& state)
      : b_order(state.findings[1].order()),
        pattern_is_sorted(state.findings[2].falls == 0),
        longest_b_row(static_cast<uint32_t>(state.findings[1].longest)) {}
};

struct RowNote {
  uint32_t first_column;
  uint32_t span : 31;
  uint32_t in_pieces : 1;
  uint32_t products;
};

struct Piece {
  uint32_t row;
  uint32_t first_column;
  uint32_t span;
  uint32_t siblings_before;
  uint32_t outputs;  // with a pattern, an estimate
};

// A row or a piece of one.
struct Task {
  Row size;
  uint32_t row;
  uint32_t first_column;
  int64_t first_entry;
  int64_t first_output;  // in the result or the pattern
};

enum class Phase : uint8_t { kCount, kFill, kPattern };

__device__ inline uint32_t saturated(uint64_t count) {
  return static_cast<uint32_t>(min(count, uint64_t{UINT32_MAX}));
}

// Reads an index that is known to fit 32 bits, with no branch on its type.
__device__ inline uint32_t low_word(const Indices& indices, uint64_t position) {
  return __ldg(static_cast<const uint32_t*>(indices.data) + (position << indices.is_int64));
}

struct Job {
  Problem p;
  Limits limits;
  Result result;
  bool ordered;
  uint32_t seed;
  uint64_t most_entries = UINT64_MAX;  // in a row of a

  const uint32_t* b_columns;  // b's own, or `narrowed`
  uint32_t* narrowed;         // [b.nnz]: b's columns in 32 bits; null unless they are int64
  State* state;
  Piece* pieces;             // kCommonPieces, and kMaxRowPieces for each row that can be long
  RowNote* notes;            // [most_filled]
  uint32_t* lists;           // [kLevels / 2][most_filled]: two levels fill an array from its ends
  uint32_t most_filled;      // rows of a that can have entries: the length of `notes` and of a list
  int64_t* offsets;          // [a.rows]: each row's count, then the running sum within its section
  int64_t* section_offsets;  // [sections]: the entries of the result before each section

  // Whether the survey has found a reason to go no further.
  __device__ bool is_stopped() const {
    return state->faulty != 0 || state->findings[0].longest > most_entries;
  }

  // Where a has fewer entries than rows, a row is known by its first entry.
  __device__ RowNote& note(uint32_t row, int64_t first_entry) const {
    return notes[most_filled < p.a.rows ? first_entry : row];
  }

  __device__ uint32_t& listed(int level, uint32_t place) const {
    return lists[int64_t{level / 2} * most_filled + (level % 2 ? most_filled - 1 - place : place)];
  }

  __device__ Queues& queues(Phase phase) const { return state->queues[phase != Phase::kCount]; }

  template <Phase kPhase>
  __device__ Task task(uint32_t row) const {
    Task task{.row = row, .first_entry = index_at(p.a.crow, row)};
    task.size.entries = saturated(index_at(p.a.crow, row + int64_t{1}) - task.first_entry);
    if (task.size.entries != 0) {
      const RowNote noted = note(row, task.first_entry);
      task.first_column = noted.first_column;
      task.size.span = noted.span;
      task.size.products = noted.products;
    }
    if constexpr (kPhase == Phase::kCount) {
      task.size.outputs = min(task.size.products, task.size.span);
    } else if constexpr (kPhase == Phase::kFill) {
      const int64_t before = row % kSectionRows == 0 ? 0 : offsets[row - 1];
      task.first_output = section_offsets[row / kSectionRows] + before;
      task.size.outputs = offsets[row] - before;
    } else {
      task.first_output = index_at(p.pattern.crow, row);
      task.size.outputs = saturated(index_at(p.pattern.crow, row + int64_t{1}) - task.first_output);
    }
    return task;
  }

  // Whether a row reaches its bound on outputs: if that is at most one, or if the row has one entry
  // and b repeats no column.
  __device__ static bool count_is_known(const Row& size, Order b_order) {
    return size.outputs <= 1 || (size.entries == 1 && b_order == Order::kCanonical);
  }

  // Calls `body` with a pointer to a position in one of the result's index arrays.
  template <typename Body>
  __device__ void with_indices(void* array, int64_t position, Body&& body) const {
    if (result.is_int64) return body(static_cast<int64_t*>(array) + position);
    return body(static_cast<int32_t*>(array) + position);
  }

  template <typename T>
  __device__ T* values_at(int64_t position) const {
    return static_cast<T*>(result.values) + position;
  }
};

// This product is never fused into a sum, so that every path rounds alike.
__device__ inline float times(float a, float b) { return __fmul_rn(a, b); }
__device__ inline double times(double a, double b) { return __dmul_rn(a, b); }

// The launches, in the order in which they run.
enum class OnFault : uint8_t { kNote, kAssert };
void launch_survey(const Job& job, OnFault on_fault, Report* report, const Gpu& gpu,
                   cudaStream_t stream);
void launch_weigh(const Job& job, cudaStream_t stream);
void launch_count(const Job& job, const Gpu& gpu, cudaStream_t stream);
void launch_offsets(const Job& job, Report* report, cudaStream_t stream);
void launch_fill(const Job& job, const Gpu& gpu, cudaStream_t stream);
void launch_fill_pattern(const Job& job, const Gpu& gpu, cudaStream_t stream);

}  // namespace spmm::spgemm
