// The activations that a kernel can apply to its results as it stores them.
#pragma once

#include "kernels/common/numeric.cuh"

namespace spmm {

// Keeps a NaN, as torch.relu does.
template <typename Scalar>
__device__ inline Scalar relu(Scalar x) {
  return x < 0 ? 0 : x;
}

// GELU by erf, which is PyTorch's default, and not by the tanh approximation.
template <typename Scalar>
__device__ inline Scalar gelu(Scalar x) {
  return Scalar{0.5} * x * (1 + erf(x * static_cast<Scalar>(0.70710678118654752440)));
}

template <typename Scalar, int N>
__device__ inline Pack<Scalar, N> activated(Activation activation, Pack<Scalar, N> values) {
  if (activation == Activation::kNone) return values;
  if (activation == Activation::kRelu) {
#pragma unroll
    for (int i = 0; i < N; ++i) values.at[i] = relu(values.at[i]);
    return values;
  }
  // GELU is long, and a kernel has many places that store: the values rotate past one copy of it.
#pragma unroll 1
  for (int turn = 0; turn < N; ++turn) {
    const Scalar first = gelu(values.at[0]);
#pragma unroll
    for (int i = 1; i < N; ++i) values.at[i - 1] = values.at[i];
    values.at[N - 1] = first;
  }
  return values;
}

}  // namespace spmm
