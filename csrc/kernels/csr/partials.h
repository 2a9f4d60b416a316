// Scratch memory for rows that several blocks share.
//
// The work is cut into equal chunks. Whoever takes a chunk leaves a *tail*, its total for a row
// that goes on into the next chunk, and a *head*, its total for a row that began in an earlier
// chunk and ends in this one. The join kernel then combines each row's tails and head in a fixed
// order, which atomics would not.
#pragma once

#include "kernels/common/types.h"

namespace spmm::csr {

struct alignas(16) SplitRow {
  int64_t row;    // the row of the chunk's head, or -1 if it has none
  int64_t start;  // where that row begins, in the units of the chunks; not negative
};

struct Partials {
  SplitRow* split_rows = nullptr;  // [batch][chunks]
  void* totals = nullptr;          // [batch][chunks][tail, head][vectors] of Total
  int64_t chunks = 0;
  int64_t vectors = 0;

  template <typename Total>
  SPMM_HOST_DEVICE Total* tail(int64_t item, int64_t chunk) const {
    return static_cast<Total*>(totals) + (item * chunks + chunk) * 2 * vectors;
  }

  template <typename Total>
  SPMM_HOST_DEVICE Total* head(int64_t item, int64_t chunk) const {
    return tail<Total>(item, chunk) + vectors;
  }
};

}  // namespace spmm::csr
