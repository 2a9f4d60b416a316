// Turns a row's finished total into output: the mean's division, alpha, beta, rounding, the store.
#pragma once

#include "kernels/common/reduction.cuh"
#include "kernels/csr/matrix.cuh"

namespace spmm::csr {

// Writes N columns of any row. kPlain, which needs Problem::stores_plainly, drops the options at
// compile time for kernels that store from their inner loop.
template <typename T, int N, bool kPlain = false>
class Epilogue {
 public:
  __device__ Epilogue(const Problem& problem, int64_t item, int64_t column)
      : p_(problem),
        item_(item),
        column_(column),
        out_(static_cast<T*>(problem.out) + item * problem.out_batch_stride + column) {}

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
      store_checked(target, total.rounded());
    }
  }

 private:
  using Scalar = Accumulator<T>;

  __device__ void store_checked(T* target, const Pack<T, N>& rounded) const {
    if (p_.has_aligned_output(N, sizeof(T))) return store_streaming(target, rounded);
#pragma unroll
    for (int i = 0; i < N; ++i) {
      if (column_ + i < p_.width) target[i] = rounded.at[i];
    }
  }

  __device__ void finish(int64_t row, int known_length, Pack<Scalar, N>& values) const {
    Scalar scale = static_cast<Scalar>(p_.alpha);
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
    const T* input = static_cast<const T*>(p_.input.data) + item_ * p_.input.batch_stride +
                     row * p_.input.row_stride + column_ * p_.input.col_stride;
#pragma unroll
    for (int i = 0; i < N; ++i) {
      if (column_ + i >= p_.width) break;
      values.at[i] =
          fma(static_cast<Scalar>(p_.beta), widen(input[i * p_.input.col_stride]), values.at[i]);
    }
  }

  const Problem& p_;
  int64_t item_;
  int64_t column_;
  T* out_;
};

}  // namespace spmm::csr
