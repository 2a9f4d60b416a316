// Brings a chunk of entries into shared memory, and marks where rows end.
#pragma once

#include "kernels/csr/choice.h"
#include "kernels/csr/matrix.cuh"
#include "kernels/csr/partials.h"

namespace spmm::csr {

// A line holds 32 staged entries. Its size, four words past a multiple of 32, also puts the
// simultaneous reads of different groups in different banks.
template <typename T>
struct alignas(16) Line {
  Accumulator<T> weights[32];
  uint32_t columns[32];
  uint32_t rows[32];  // set only where an entry ends its row
  uint32_t ends;      // a bit for each such entry

  __device__ auto four_columns(int at) const {
    return *reinterpret_cast<const Pack<uint32_t, 4>*>(columns + at);
  }

  __device__ auto four_weights(int at) const {
    return *reinterpret_cast<const Pack<Accumulator<T>, 4>*>(weights + at);
  }
};

struct Stage {
  SplitRow split;    // what the join kernel is told
  Span rows;         // covers every row with an entry in the chunk
  int count;         // the number of entries, up to the end of the last row
  int first_row;     // the row of the first entry
  int last_row;      // the row of the last entry
  int longest;       // the most entries that any row has in the chunk
  bool starts_open;  // the first entry continues a row of the chunk before
  bool is_cut;       // the last row begins in the chunk, and ends past it
};

constexpr int kSearchThreads = 2 * kWarp;  // a warp for each end of the chunk

// Slots past the last entry get (0, 0). They follow the last row's end, so nothing stores them.
template <typename Op, typename T>
__device__ void copy_entries(Matrix<T>& a, Span entries, int chunk, bool aligned, Line<T>* lines) {
  constexpr int kStep = (kThreads - kSearchThreads) * 4;
  const int count = static_cast<int>(entries.length());
  a.with_cursor(entries.begin, [&]<typename Index>(Cursor<T, Index> cursor) {
    constexpr int kInFlight = sizeof(Index) + sizeof(T) > 8 ? 2 : 3;
#pragma unroll 1
    for (int first = (threadIdx.x - kSearchThreads) * 4; first < chunk;
         first += kStep * kInFlight) {
      Fetched<T, Index> fetched[kInFlight][4];
#pragma unroll
      for (int i = 0; i < kInFlight; ++i) {
        if (first + i * kStep >= chunk) break;
        if (aligned && count == chunk) {
          (cursor + first + i * kStep).fetch_aligned(fetched[i]);
        } else {
          (cursor + first + i * kStep).fetch(fetched[i], 1, count - first - i * kStep);
        }
      }
#pragma unroll
      for (int i = 0; i < kInFlight; ++i) {
        if (first + i * kStep >= chunk) break;
        Pack<uint32_t, 4> columns;
        Pack<Accumulator<T>, 4> weights;
#pragma unroll
        for (int j = 0; j < 4; ++j) {
          const auto entry = a.template entry<Op>(fetched[i][j]);
          columns.at[j] = static_cast<uint32_t>(entry.column);
          weights.at[j] = entry.weight;
        }
        Line<T>& line = lines[(first >> 5) + i * (kStep / 32)];
        *reinterpret_cast<decltype(columns)*>(line.columns + (first & 31)) = columns;
        *reinterpret_cast<decltype(weights)*>(line.weights + (first & 31)) = weights;
      }
    }
  });
}

template <typename T>
__device__ void mark_row_ends(const Matrix<T>& a, Span entries, int chunk, int stride, Stage& stage,
                              Line<T>* lines) {
  const int64_t own_end = min(entries.end, entries.begin + stride);
  int longest = 0;
  const auto mark = [&](int64_t row, Span span) {
    const Span part{max(span.begin, entries.begin), min(span.end, entries.end)};
    if (part.begin >= min(part.end, own_end)) return;
    longest = max(longest, static_cast<int>(part.length()));
    const bool ends_here = span.end == part.end;
    if (ends_here) {
      const int last = static_cast<int>(part.end - 1 - entries.begin);
      atomicOr(&lines[last >> 5].ends, 1u << (last & 31));
      lines[last >> 5].rows[last & 31] = static_cast<uint32_t>(row);
    }
    if (part.end >= own_end) {
      stage.last_row = static_cast<int>(row);
      stage.count = static_cast<int>(part.end - entries.begin);
      stage.is_cut = !ends_here && span.begin == part.begin;
    }
    if (part.begin != entries.begin) return;
    stage.first_row = static_cast<int>(row);
    if (span.begin == part.begin || span.begin < 0) return;
    stage.starts_open = true;
    if (ends_here) stage.split = {row, span.begin};
  };

  const Span rows = stage.rows;
  if (rows.length() <= 8 * chunk) {
#pragma unroll 1
    for (int64_t row = rows.begin + threadIdx.x; row < rows.end; row += 2 * kThreads) {
      const Span first = a.fetch_span(row);
      const Span second = row + kThreads < rows.end ? a.fetch_span(row + kThreads) : Span{};
      mark(row, first);
      mark(row + kThreads, second);
    }
  } else {
    // Nearly all of these rows are empty: it is cheaper to look for each entry's row. The threshold
    // of 8 rows for each entry is an estimate.
#pragma unroll 1
    for (int64_t position = entries.begin + threadIdx.x; position < entries.end;
         position += kThreads) {
      const int64_t row = a.row_of(position, rows);
      const Span span = a.fetch_span(row);
      if (position == min(span.end, entries.end) - 1) mark(row, span);
    }
  }
  longest = warp_max(longest);
  if (threadIdx.x % kWarp == 0) atomicMax(&stage.longest, longest);
}

// The whole block calls this, and passes a barrier before it reads the result. Rows that begin
// past the first `stride` entries are left to the next block.
template <typename Op, typename T>
__device__ void fill_stage(Matrix<T>& a, Span entries, int chunk, int stride, bool aligned,
                           Stage& stage, Line<T>* lines) {
  // The search stops a round early: marking looks at a few rows too many at no cost. The slack, in
  // rows, is an estimate.
  constexpr int kSlack = 128;
  if (threadIdx.x < kSearchThreads) {
    const Span found = a.rows_around(threadIdx.x < kWarp ? entries.begin : entries.end - 1, kSlack);
    if (threadIdx.x == 0) {
      stage.split = {-1, 0};
      stage.rows.begin = found.begin;
      stage.count = static_cast<int>(entries.length());
      stage.first_row = stage.last_row = stage.longest = 0;
      stage.starts_open = stage.is_cut = false;
    }
    if (threadIdx.x == kWarp) stage.rows.end = found.end;
  } else {
    copy_entries<Op>(a, entries, chunk, aligned, lines);
  }
  if (threadIdx.x < chunk / 32) lines[threadIdx.x].ends = 0;
  __syncthreads();
  mark_row_ends(a, entries, chunk, stride, stage, lines);
}

}  // namespace spmm::csr
