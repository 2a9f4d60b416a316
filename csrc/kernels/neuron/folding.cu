// Turns a layer's own tensors into what the kernels of a convolutional network take, anew in each
// call. They are small, so each kernel is bound by its launch.
#include "kernels/common/launch.cuh"
#include "kernels/common/reduction.cuh"
#include "kernels/neuron/kernels.h"

namespace spmm::neuron {
namespace {

constexpr int kThreads = 128;

template <typename T>
__global__ void __launch_bounds__(kThreads)
    fold_kernel(const Norm norm, Accumulator<T>* scale, Accumulator<T>* shift) {
  using Scalar = Accumulator<T>;
  await_previous_kernel();
  admit_next_kernel();
  const int64_t channel = int64_t{blockIdx.x} * kThreads + threadIdx.x;
  if (channel >= norm.channels) return;
  const auto read = [&]<typename Held>(Type<Held>, const void* array, Scalar otherwise) {
    return array == nullptr ? otherwise : widen(static_cast<const Held*>(array)[channel]);
  };
  const Type<T> own;
  const Type<Scalar> wide;
  const Scalar factor = read(own, norm.weight, 1) /
                        sqrt(read(own, norm.variance, 1) + static_cast<Scalar>(norm.epsilon));
  scale[channel] = factor * read(wide, norm.scale, 1);
  shift[channel] =
      factor * (read(wide, norm.shift, 0) - read(own, norm.mean, 0)) + read(own, norm.bias, 0);
}

// A warp takes a row. Its largest finite weight comes to lie just under float16's largest number,
// so those down to 2^-28 of it keep 11 bits.
__global__ void __launch_bounds__(kThreads)
    halve_kernel(const float* matrix, int64_t rows, int64_t width, __half* halves, float* scales) {
  constexpr int kTop = 14;
  constexpr int kLeast = -100;  // keeps the scale a normal number
  await_previous_kernel();
  admit_next_kernel();
  const int64_t row = (int64_t{blockIdx.x} * kThreads + threadIdx.x) / kWarp;
  if (row >= rows) return;
  const float* weights = matrix + row * width;
  int exponent = kLeast;
#pragma unroll 4
  for (int64_t i = lane_index(); i < width; i += kWarp) {
    if (isfinite(weights[i])) exponent = max(exponent, ilogbf(weights[i]));
  }
  exponent = warp_max(exponent);
  const float factor = scalbnf(1, kTop - exponent);
#pragma unroll 4
  for (int64_t i = lane_index(); i < width; i += kWarp) {
    halves[row * width + i] = __float2half_rn(weights[i] * factor);
  }
  if (lane_index() == 0) scales[row] = 1 / factor;
}

}  // namespace

void fold_norm(const Norm& norm, void* scale, void* shift, cudaStream_t stream) {
  dispatch_dtype(norm.dtype, [&]<typename T>(Type<T>) {
    launch("folding a batch norm", fold_kernel<T>,
           {dim3(ceil_div(norm.channels, kThreads)), kThreads}, stream, norm,
           static_cast<Accumulator<T>*>(scale), static_cast<Accumulator<T>*>(shift));
  });
}

void halve_rows(const float* matrix, int64_t rows, int64_t width, void* halves, float* scales,
                cudaStream_t stream) {
  launch("rounding weights", halve_kernel, {dim3(ceil_div(rows, kThreads / kWarp)), kThreads},
         stream, matrix, rows, width, static_cast<__half*>(halves), scales);
}

}  // namespace spmm::neuron
