// Turns a row's finished total into output: the mean's division, alpha, beta, the
// activation, rounding, the store.
#pragma once

#include "kernels/common/activation.cuh"
#include "kernels/common/reduction.cuh"
#include "kernels/common/repacked.h"
#include "kernels/csr/matrix.cuh"

namespace spmm::csr {

// Writes N columns of any row. kPlain, which needs Problem::stores_plainly, drops the options at
// compile time for kernels that store from their inner loop.
// kAnyOrder is for kernels that may be given an interleaved b.
template <typename T, int N, bool kPlain = false, bool kAnyOrder = false>
class Epilogue {
 public:
  // `column` is where the vector would start if b were not interleaved.
  __device__ Epilogue(const Problem& problem, int64_t item, int64_t column)
      : p_(problem), item_(item), column_(column) {
    if (kAnyOrder && N > 1 && problem.interleaved) {
      const VectorColumns own =
          interleaved_columns(static_cast<uint64_t>(column) / N, N, problem.width);
      column_ = own.first;
      step_ = own.step;
    }
    out_ = static_cast<T*>(problem.out) + item * problem.out_batch_stride +
           (kPlain && N > 1 ? column_ : column_ * problem.out_col_stride);
  }

  // `step` is the distance between the N columns, and `present` has a bit for each that lies within
  // the width.
  __device__ int step() const { return step_; }
  __device__ unsigned present() const {
    unsigned bits = 0;
#pragma unroll
    for (int i = 0; i < N; ++i) bits |= unsigned{column_ + i * step_ < p_.width} << i;
    return bits;
  }

  __device__ T* first_row() const { return out_; }

  // A caller that knows the row's length spares the mean a look at the row pointers.
  template <typename Op>
  __device__ void store(int64_t row, Total<T, N, Op> total, int known_length = -1) const {
    if (column_ >= p_.width) return;
    T* target = out_ + row * p_.out_row_stride;
    if (kPlain || p_.stores_plainly) {
      store_streaming(target, total.rounded());
    } else {
      finish(row, known_length, total.values);
      total.values = activated(p_.activation, total.values);
      store_checked(target, total.rounded());
    }
  }

 private:
  using Scalar = Accumulator<T>;

  __device__ void store_checked(T* target, const Pack<T, N>& rounded) const {
    if (!(kAnyOrder && p_.interleaved) && p_.has_aligned_output(N, sizeof(T))) {
      return store_streaming(target, rounded);
    }
#pragma unroll
    for (int i = 0; i < N; ++i) {
      if (column_ + i * step_ >= p_.width) break;
      __builtin_assume(__isGlobal(target));
      *target = rounded.at[i];
      target = pinned(target + step_ * p_.out_col_stride);
    }
  }

  __device__ static Scalar factor(double number, const void* on_device) {
    return on_device == nullptr ? static_cast<Scalar>(number) : load_global<Scalar>(on_device);
  }

  __device__ void finish(int64_t row, int known_length, Pack<Scalar, N>& values) const {
    Scalar scale = factor(p_.alpha, p_.device_alpha);
    if (p_.reduce == Reduce::kMin) scale = -scale;
    if (p_.reduce == Reduce::kMean) {
      const auto length = known_length >= 0
                              ? static_cast<Scalar>(known_length)
                              : static_cast<Scalar>(Matrix<T>(p_, item_).fetch_span(row).length());
      scale /= max(length, Scalar{1});
    }
    // Adding zero keeps an empty row at +0 under a negative scale.
#pragma unroll
    for (int i = 0; i < N; ++i) values.at[i] = fma(scale, values.at[i], Scalar{0});

    if (p_.input.data == nullptr) return;
    const Scalar beta = factor(p_.beta, p_.device_beta);
    if (beta == 0) return;
    const T* input = static_cast<const T*>(p_.input.data) + item_ * p_.input.batch_stride +
                     row * p_.input.row_stride + column_ * p_.input.col_stride;
#pragma unroll
    for (int i = 0; i < N; ++i) {
      if (column_ + i * step_ >= p_.width) break;
      values.at[i] = fma(beta, widen(load_global<T>(input)), values.at[i]);
      input = pinned(input + step_ * p_.input.col_stride);
    }
  }

  const Problem& p_;
  int64_t item_;
  int64_t column_;
  int step_ = 1;
  T* out_;
};

// Whether LightEpilogue covers the problem's options.
inline bool has_light_epilogue(const Problem& p, int vector) {
  const bool adds_at_most_bias =
      p.input.data == nullptr || (p.input.row_stride == 0 && p.beta == 1);
  return adds_at_most_bias && !p.interleaved && p.alpha == 1 && p.activation != Activation::kGelu &&
         p.has_aligned_output(vector, element_bytes(p.dtype));
}

// Applies what graph layers use (any reduction, a bias for each column, ReLU) in a quarter of
// Epilogue's instructions, for kernels that store from their inner loop.
template <typename T, int N>
class LightEpilogue {
 public:
  __device__ LightEpilogue(const Problem& p, int64_t item, int64_t column) : p_(p) {
    if (p.input.data == nullptr) return;
    const T* input = static_cast<const T*>(p.input.data) + item * p.input.batch_stride;
#pragma unroll
    for (int i = 0; i < N; ++i) bias_.at[i] = input[(column + i) * p.input.col_stride];
  }

  // Gives the values to store. The row must not be empty.
  template <typename Op>
  __device__ Pack<T, N> finished(Total<T, N, Op> total, int length) const {
    Accumulator<T> scale = p_.reduce == Reduce::kMin ? -1 : 1;
    if (std::is_same_v<Op, Sum> && p_.reduce == Reduce::kMean) {
      scale = sizeof(T) == 8 ? Accumulator<T>{1} / length : __fdividef(1, length);
    }
    const auto bias = widen(bias_);
#pragma unroll
    for (int i = 0; i < N; ++i) {
      const Accumulator<T> value = fma(scale, total.values.at[i], bias.at[i]);
      total.values.at[i] = p_.activation == Activation::kRelu ? relu(value) : value;
    }
    return total.rounded();
  }

 private:
  const Problem& p_;
  Pack<T, N> bias_{};
};

}  // namespace spmm::csr
