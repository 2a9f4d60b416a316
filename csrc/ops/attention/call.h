// From tensors to the problem of kernels/attention/problem.h: the checks, the padding, the result.
#pragma once

#include "kernels/attention/problem.h"
#include "ops/attention/ops.h"

namespace spmm::ops {

struct AttentionKernels {
  // It gets only problems with rows and heads.
  void (*run)(const char* op, const attention::Problem& problem, at::Device device);
  // Gives a copy with adjacent features. On a GPU they are padded with zeros to whole vectors.
  Tensor (*arranged)(const Tensor& operand);
};

Tensor sddmm_with(AttentionKernels kernels, const Tensor& crow, const Tensor& col,
                  const Tensor& query, const Tensor& key);

Tensor attention_with(AttentionKernels kernels, const Tensor& crow, const Tensor& col,
                      const Tensor& query, const Tensor& key, const Tensor& value,
                      std::string_view score, const MaybeTensor& weight, const MaybeTensor& bias,
                      std::optional<double> scale, double negative_slope);

// One of those two as an operator's kernel.
template <const AttentionKernels& kKernels, auto kWith>
struct WithKernels;

template <const AttentionKernels& kKernels, typename... Arguments,
          Tensor (*kWith)(AttentionKernels, Arguments...)>
struct WithKernels<kKernels, kWith> {
  static Tensor call(Arguments... arguments) { return kWith(kKernels, arguments...); }
};

template <const AttentionKernels& kKernels>
void register_attention(torch::Library& m) {
  m.impl("sddmm_arrays", WithKernels<kKernels, sddmm_with>::call);
  m.impl("csr_attention_arrays", WithKernels<kKernels, attention_with>::call);
}

}  // namespace spmm::ops
