// The passes that turn PyTorch's sparse layouts into CSR arrays, for the CPU and the GPU alike.
//
// A job has `tasks()` independent tasks for each item of a batch, and a thread takes one. No index
// is trusted: a task that finds a fault reports it, and stays in bounds. All are bound by latency
// on small matrices, and by device memory on large ones.
#pragma once

#include "kernels/common/indices.h"

namespace spmm::layouts {

// What is wrong with the indices, or null.
using Fault = const char*;

// The name with which a job's faults start.
template <typename Job>
SPMM_HOST_DEVICE const char* caller_of() {
  if constexpr (requires { Job::caller(); }) return Job::caller();
  return "torch_spmm.mm";
}

// A contiguous batch of int32 or int64 arrays to fill.
struct NewIndices {
  void* data;
  int64_t length;
  bool is_int64;

  SPMM_HOST_DEVICE void set(int64_t item, int64_t position, int64_t index) const {
    if (is_int64) {
      static_cast<int64_t*>(data)[item * length + position] = index;
    } else {
      static_cast<int32_t*>(data)[item * length + position] = static_cast<int32_t>(index);
    }
  }

  SPMM_HOST_DEVICE void fill(int64_t item, int64_t begin, int64_t end, int64_t index) const {
    for (int64_t position = begin; position < end; ++position) set(item, position, index);
  }
};

// Moves values of any dtype as their bits.
struct Values {
  const void* from;
  void* to;
  int element_bytes;

  SPMM_HOST_DEVICE void move(int64_t source, int64_t target) const {
    if (element_bytes == 2) return move_as<uint16_t>(source, target);
    if (element_bytes == 4) return move_as<uint32_t>(source, target);
    move_as<uint64_t>(source, target);
  }

  template <typename Bits>
  SPMM_HOST_DEVICE void move_as(int64_t source, int64_t target) const {
    static_cast<Bits*>(to)[target] = static_cast<const Bits*>(from)[source];
  }
};

// The pointers of a compressed layout, whose entries may be blocks.
struct Pointers {
  Indices crow;
  int64_t rows;
  int64_t entries;

  SPMM_HOST_DEVICE int64_t at(int64_t item, int64_t row) const { return index_at(crow, item, row); }

  // Checks a row's two pointers; for `rows`, the last one.
  SPMM_HOST_DEVICE Fault check(int64_t item, int64_t row) const {
    const int64_t begin = at(item, row);
    const int64_t end = row < rows ? at(item, row + 1) : begin;
    if (row == 0 && begin != 0) return "the first row pointer is not 0";
    if (row >= rows - 1 && end != entries) return "the last row pointer is not the entry count";
    const bool is_ordered = 0 <= begin && begin <= end && end <= entries;
    return is_ordered ? nullptr : "row pointers decrease or pass the entry count";
  }

  // For any pointers it is one of the rows, or 0 if there are none.
  SPMM_HOST_DEVICE int64_t row_of(int64_t item, int64_t entry) const {
    return first_where(0, rows - 1, [&](int64_t row) { return at(item, row + 1) > entry; });
  }
};

// Row pointers from the sorted rows of the entries.
//
// An entry writes the pointers of the rows since the entry before it, and one more past the end
// writes the rest. So that none walks a long run of empty rows, each aligned group of pointers that
// lies whole within such a run is left to a task of its own, which searches for the entry.
struct RowPointers {
  static constexpr int64_t kGroup = 64;  // an estimate

  Indices entry_rows;
  int64_t nnz;
  int64_t rows;
  NewIndices crow;  // rows + 1

  SPMM_HOST_DEVICE int64_t groups() const { return (rows + 1) / kGroup; }
  SPMM_HOST_DEVICE int64_t tasks() const { return groups() + nnz + 1; }

  SPMM_HOST_DEVICE int64_t row(int64_t item, int64_t entry) const {
    return entry < 0 ? -1 : entry < nnz ? index_at(entry_rows, item, entry) : rows;
  }

  SPMM_HOST_DEVICE Fault run(int64_t item, int64_t task) const {
    if (task < groups()) {
      const int64_t first = task * kGroup;
      const int64_t entry = first_where(0, nnz, [&](int64_t at) { return row(item, at) >= first; });
      if (row(item, entry) >= first + kGroup - 1) crow.fill(item, first, first + kGroup, entry);
      return nullptr;
    }
    const int64_t entry = task - groups();
    const int64_t before = row(item, entry - 1);
    const int64_t own = row(item, entry);
    const auto is_stray = [&](int64_t index) { return index < 0 || index >= rows; };
    if ((entry < nnz && is_stray(own)) || (entry > 0 && is_stray(before))) {
      return "a row or column index is negative or too large";
    }
    if (before > own) return "the rows of a tensor that is marked as coalesced are not sorted";
    const int64_t end = own + 1;
    const int64_t first_group = round_up(before + 1, kGroup);
    crow.fill(item, before + 1, first_group < end ? first_group : end, entry);
    if (first_group < end) crow.fill(item, end / kGroup * kGroup, end, entry);
    return nullptr;
  }
};

// The rows of the entries at some places, one place for each entry. Checks all the pointers.
struct EntryRows {
  Pointers pointers;
  Indices places;
  NewIndices entry_rows;

  SPMM_HOST_DEVICE int64_t tasks() const {
    return pointers.entries > pointers.rows ? pointers.entries : pointers.rows + 1;
  }

  SPMM_HOST_DEVICE Fault run(int64_t item, int64_t task) const {
    if (task < pointers.entries) {
      entry_rows.set(item, task, pointers.row_of(item, index_at(places, item, task)));
    }
    return task <= pointers.rows ? pointers.check(item, task) : nullptr;
  }
};

// The CSR arrays of a BSR matrix, with an entry for every element of every block. A task moves one
// element of each of a few lines of a block, which share the search for its row.
struct BlocksAsCsr {
  static constexpr int64_t kLines = 8;

  Pointers blocks;
  Indices block_col;
  int64_t block_columns;
  int64_t height;
  int64_t width;
  // The strides of the given values, in elements.
  int64_t item_stride;
  int64_t block_stride;
  int64_t row_stride;
  int64_t col_stride;
  Values values;
  NewIndices crow;
  NewIndices col;

  SPMM_HOST_DEVICE int64_t block_tasks() const { return ceil_div(height, kLines) * width; }
  SPMM_HOST_DEVICE int64_t moves() const { return blocks.entries * block_tasks(); }
  SPMM_HOST_DEVICE int64_t tasks() const { return moves() > crow.length ? moves() : crow.length; }

  SPMM_HOST_DEVICE Fault run(int64_t item, int64_t task) const {
    const Fault fault = task < crow.length ? write_pointer(item, task) : nullptr;
    return fault == nullptr && task < moves() ? write_entries(item, task) : fault;
  }

  // Where a line of a row of blocks starts among the entries.
  SPMM_HOST_DEVICE int64_t line_start(int64_t item, int64_t block_row, int64_t line) const {
    const int64_t begin = blocks.at(item, block_row);
    const int64_t earlier = line == 0 ? 0 : line * (blocks.at(item, block_row + 1) - begin);
    return (begin * height + earlier) * width;
  }

  SPMM_HOST_DEVICE Fault write_pointer(int64_t item, int64_t row) const {
    if (const Fault fault = blocks.check(item, row / height)) return fault;
    crow.set(item, row, line_start(item, row / height, row % height));
    return nullptr;
  }

  SPMM_HOST_DEVICE Fault write_entries(int64_t item, int64_t task) const {
    const int64_t block = task / block_tasks();
    const int64_t within = task % block_tasks();
    const int64_t first_line = within / width * kLines;
    const int64_t place = within % width;
    const int64_t block_row = blocks.row_of(item, block);
    // Pointers that pass this check enclose the block, as the search has seen.
    if (const Fault fault = blocks.check(item, block_row)) return fault;
    const int64_t column = index_at(block_col, item, block);
    if (column < 0 || column >= block_columns) return "a column index is negative or too large";
    const int64_t begin = blocks.at(item, block_row);
    const int64_t length = (blocks.at(item, block_row + 1) - begin) * width;
    const int64_t top = line_start(item, block_row, 0) + (block - begin) * width + place;
    const int64_t source = item * item_stride + block * block_stride + place * col_stride;
    for (int64_t line = first_line; line < first_line + kLines && line < height; ++line) {
      col.set(item, top + line * length, column * width + place);
      values.move(source + line * row_stride, item * col.length + top + line * length);
    }
    return nullptr;
  }
};

// The values of a prepared matrix in the order of its transpose. It also compares the matrix's
// indices with the copies from which that order was found.
struct TransposedValues {
  Indices crow;
  Indices col;
  Indices known_crow;
  Indices known_col;
  Indices order;
  int64_t rows;
  int64_t nnz;
  Values values;

  SPMM_HOST_DEVICE int64_t tasks() const { return nnz > rows ? nnz : rows + 1; }

  SPMM_HOST_DEVICE Fault run(int64_t /*item*/, int64_t task) const {
    bool is_known = task > rows || index_at(crow, task) == index_at(known_crow, task);
    if (task < nnz) {
      const int64_t source = index_at(order, task);
      is_known &= index_at(col, task) == index_at(known_col, task) && source >= 0 && source < nnz;
      if (is_known) values.move(source, task);
    }
    return is_known ? nullptr
                    : "the indices of a prepared matrix changed since it was transposed; call "
                      "its refresh()";
  }
};

}  // namespace spmm::layouts
