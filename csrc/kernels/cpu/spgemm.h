// Sparse times sparse on the CPU. All indices must be valid, and b's columns int32.
#pragma once

#include "kernels/spgemm/problem.h"

namespace spmm::cpu {

// Writes the result's row pointers: one more than a has rows.
void count_product(const spgemm::Problem& problem, int64_t* crow);

// Writes the result's columns and values: crow[a.rows] of each.
void fill_product(const spgemm::Problem& problem, const int64_t* crow,
                  const spgemm::Result& result);

// Writes the pattern.nnz values of the product at the pattern's entries.
void fill_pattern(const spgemm::Problem& problem, void* values);

// Computes a masked product, as spgemm::intersect does on a GPU. `values` and `found` have
// pattern.nnz elements each. b's columns may be int64 here.
void intersect(const spgemm::Problem& problem, void* values, bool* found);

spgemm::Order order_of(const spgemm::Matrix& matrix);

}  // namespace spmm::cpu
