// The dot product of two sorted sparse vectors, for the CPU and the GPU.
#pragma once

#include "kernels/spgemm/problem.h"

namespace spmm::spgemm {

struct Stretch {
  int64_t begin;
  int64_t end;

  SPMM_HOST_DEVICE int64_t length() const { return end - begin; }
};

SPMM_HOST_DEVICE inline Stretch row_of(const Matrix& m, int64_t row) {
  return {index_at(m.crow, row), index_at(m.crow, row + 1)};
}

// Calls `meet` with the positions in a and in b of every two entries with equal columns. Of the
// shorter row it takes every `step`th entry from the `first`, and searches the longer one.
template <typename Meet>
SPMM_HOST_DEVICE void for_each_meeting(const Problem& p, Stretch in_a, Stretch in_b, int first,
                                       int step, Meet&& meet) {
  const bool a_is_shorter = in_a.length() <= in_b.length();
  const Stretch few = a_is_shorter ? in_a : in_b;
  const Indices few_columns = a_is_shorter ? p.a.col : p.b.col;
  Stretch many = a_is_shorter ? in_b : in_a;
  const Indices many_columns = a_is_shorter ? p.b.col : p.a.col;
  for (int64_t i = few.begin + first; i < few.end && many.begin < many.end; i += step) {
    const int64_t column = index_at(few_columns, i);
    // The next match tends to lie near, so the search doubles its reach from the last.
    int64_t reach = step;
    while (reach < many.length() && index_at(many_columns, many.begin + reach) < column) {
      many.begin += reach;
      reach *= 2;
    }
    const int64_t bound = reach < many.length() ? many.begin + reach : many.end;
    many.begin = first_at_least(many_columns, many.begin, bound, column);
    for (int64_t j = many.begin; j < many.end && index_at(many_columns, j) == column; ++j) {
      meet(a_is_shorter ? i : j, a_is_shorter ? j : i);
    }
  }
}

}  // namespace spmm::spgemm
