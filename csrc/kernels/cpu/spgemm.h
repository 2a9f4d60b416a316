// Sparse times sparse on the CPU. All indices must be valid, and b's columns int32.
#pragma once

#include "kernels/spgemm/problem.h"

namespace spmm::cpu {

// A search in a row of b costs about as much as so many products. An estimate.
constexpr int64_t kProductsForSearch = 64;

double count_products(const spgemm::Problem& problem);

// A bound from below on the result's entries, in time that follows the operands' entries.
int64_t least_entries(const spgemm::Problem& problem);

// Writes the result's row pointers: one more than a has rows. Gives whether the order of b decides
// if some row may pile up; if not, `fill_product` can be given any.
bool count_product(const spgemm::Problem& problem, int64_t* crow);

// Writes the result's columns and values: crow[a.rows] of each.
void fill_product(const spgemm::Problem& problem, spgemm::Order b_order, const int64_t* crow,
                  const spgemm::Result& result);

// Writes the pattern.nnz values of the product at the pattern's entries. Where b's rows are sorted,
// a long one is searched for the few columns that are wanted of it, which changes no sum.
void fill_pattern(const spgemm::Problem& problem, spgemm::Order b_order, void* values);

// Computes a masked product, as spgemm::intersect does on a GPU. `values` and `found` have
// pattern.nnz elements each. b's columns may be int64 here.
void intersect(const spgemm::Problem& problem, void* values, bool* found);

spgemm::Order order_of(const spgemm::Matrix& matrix);

}  // namespace spmm::cpu
