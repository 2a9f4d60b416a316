// The operators behind products with COO, CSC, BSR and BSC tensors, with a prepared transpose, and
// with a graph's edges.
#pragma once

#include "ops/csr/general.h"

namespace spmm::ops {

using RowPointers = Operator<"spmm::_row_pointers", "torch_spmm.mm",
                             Tensor(const Tensor& entry_rows, int64_t rows)>;

using EntryRows = Operator<"spmm::_entry_rows", "torch_spmm.mm",
                           Tensor(const Tensor& crow, const Tensor& places)>;

using BlocksAsCsr = Operator<"spmm::_blocks_as_csr", "torch_spmm.mm",
                             std::vector<Tensor>(const Tensor& crow, const Tensor& col,
                                                 const Tensor& values, int64_t columns)>;

using TransposedValues =
    Operator<"spmm::_transposed_values", "torch_spmm.PreparedMatrix",
             Tensor(const Tensor& crow, const Tensor& col, const Tensor& values,
                    const Tensor& known_crow, const Tensor& known_col, const Tensor& order)>;

using BsrProduct = Operator<"spmm::_bsr_product", "torch_spmm.mm", GeneralProduct>;

using EdgesAsCsr = Operator<"spmm::_edges_as_csr", "torch_spmm",
                            std::vector<Tensor>(const Tensor& edge_index, c10::SymInt rows,
                                                c10::SymInt columns, c10::SymInt loops,
                                                bool reverses, bool is_sorted, bool parks_loops)>;

using EntryWeights =
    Operator<"spmm::_entry_weights", "torch_spmm",
             Tensor(const Tensor& row, const Tensor& col, const Tensor& order,
                    const MaybeTensor& weights, c10::SymInt loops, double edge, double added_loop,
                    std::optional<double> given_loop, bool in_float64)>;

using ScaledByDegree = Operator<"spmm::_scaled_by_degree", "torch_spmm",
                                Tensor(const Tensor& crow, const Tensor& row, const Tensor& col,
                                       const Tensor& weights)>;

constexpr const char* kLayouts = BsrProduct::kShownName;

}  // namespace spmm::ops
