// The operators behind products with COO, CSC, BSR and BSC tensors, and with a prepared transpose.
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

constexpr const char* kLayouts = BsrProduct::kShownName;

}  // namespace spmm::ops
