// From tensors to the problem of kernels/attention/problem.h: the checks, the padding, the result.
#pragma once

#include "kernels/attention/problem.h"
#include "ops/attention/ops.h"

namespace spmm::ops {

// A device's kernels. They get only problems with rows and heads.
using RunAttention = void (*)(const char* op, const attention::Problem& problem, at::Device device);

Tensor sddmm_with(RunAttention run, const Tensor& crow, const Tensor& col, const Tensor& query,
                  const Tensor& key);

Tensor attention_with(RunAttention run, const Tensor& crow, const Tensor& col, const Tensor& query,
                      const Tensor& key, const Tensor& value, std::string_view score,
                      const MaybeTensor& weight, const MaybeTensor& bias,
                      std::optional<double> scale, double negative_slope);

// One of those two as an operator's kernel.
template <RunAttention kRun, auto kWith>
struct WithKernels;

template <RunAttention kRun, typename... Arguments, Tensor (*kWith)(RunAttention, Arguments...)>
struct WithKernels<kRun, kWith> {
  static Tensor call(Arguments... arguments) { return kWith(kRun, arguments...); }
};

template <RunAttention kRun>
void register_attention(torch::Library& m) {
  m.impl("sddmm_arrays", WithKernels<kRun, sddmm_with>::call);
  m.impl("csr_attention_arrays", WithKernels<kRun, attention_with>::call);
}

}  // namespace spmm::ops
