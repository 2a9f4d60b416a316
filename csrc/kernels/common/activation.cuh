#pragma once

namespace spmm {

// Keeps a NaN, as torch.relu does.
template <typename Scalar>
__device__ inline Scalar relu(Scalar x) {
  return x < 0 ? 0 : x;
}

// The exact form, which is PyTorch's default.
template <typename Scalar>
__device__ inline Scalar gelu(Scalar x) {
  return Scalar{0.5} * x * (1 + erf(x * static_cast<Scalar>(0.70710678118654752440)));
}

}  // namespace spmm
