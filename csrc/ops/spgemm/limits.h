#pragma once

#include <ATen/core/Dict.h>

#include "kernels/common/gpu.h"
#include "kernels/spgemm/choice.h"

namespace spmm::ops {

// Members of spgemm::Limits by name, for tests and tuning.
using LimitSettings = c10::Dict<std::string, int64_t>;

// The usual limits, with any settings put in.
spgemm::Limits limits_with(const LimitSettings* settings, int64_t rows, double products,
                           int value_bytes, const Gpu& gpu);

}  // namespace spmm::ops
