// The matrix with its zeros, by rows.
#pragma once

#include "kernels/fused/choice.h"
#include "kernels/prepared/costs.h"

namespace spmm::prepared {

// A linear layer's product, as the fused kernel takes it.
fused::Problem fused_problem(const Product& product);

// Its launch, if that kernel can run the product and is faster than the tile kernels.
std::optional<fused::Choice> fused_choice(const Product& product);

}  // namespace spmm::prepared
