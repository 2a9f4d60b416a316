// The operators for scores and attention, on the plain arrays of a CSR pattern.
#pragma once

#include "ops/csr/general.h"

namespace spmm::ops {

using Sddmm =
    Operator<"spmm::sddmm_arrays", "spmm::sddmm",
             Tensor(const Tensor& crow, const Tensor& col, const Tensor& query, const Tensor& key)>;

using Attention =
    Operator<"spmm::csr_attention_arrays", "spmm::csr_attention",
             Tensor(const Tensor& crow, const Tensor& col, const Tensor& query, const Tensor& key,
                    const Tensor& value, std::string_view score, const MaybeTensor& weight,
                    const MaybeTensor& bias, std::optional<double> scale, double negative_slope)>;

constexpr const char* kSddmm = Sddmm::kShownName;
constexpr const char* kAttention = Attention::kShownName;

}  // namespace spmm::ops
