// Where the wide kernel's sums go: into the result, or in float32 into one slice of scratch, which
// a second kernel adds to the others in their order.
#pragma once

#include "kernels/csr/epilogue.cuh"
#include "kernels/prepared/launch.h"

namespace spmm::prepared {

__device__ inline float4 operator+(float4 a, float4 b) {
  return {a.x + b.x, a.y + b.y, a.z + b.z, a.w + b.w};
}

class Results {
 public:
  Results(const csr::Problem& problem, int slices, const Launch& launch);

  // Stores four adjacent rows of every `step`-th column. `sums_of` counts those columns from 0.
  template <typename T, typename Sums>
  __device__ void store(int slice, int64_t row, int64_t column, int64_t end, int step,
                        const Sums& sums_of) const {
    if (row >= flipped_.width) return;
    if (slices_ == 1) return finish<T>(row, column, end, step, sums_of);
#pragma unroll 4
    for (int turn = 0; column < end; column += step, ++turn) {
      *partial(slice, row, column) = sums_of(turn);
    }
  }

  template <typename T>
  __device__ void add_up(unsigned at) const {
    const auto fours = static_cast<unsigned>(pitch_ / 4);
    const int64_t row = at % fours * 4;
    const int64_t column = at / fours;
    if (column >= flipped_.rows) return;
    float4 total{};
#pragma unroll 1
    for (int first = 0; first < slices_; first += kInFlight) {
      float4 parts[kInFlight] = {};
#pragma unroll
      for (int i = 0; i < kInFlight; ++i) {
        if (first + i < slices_) parts[i] = load_once<float4>(partial(first + i, row, column));
      }
#pragma unroll
      for (const float4& part : parts) total = total + part;
    }
    finish<T>(row, column, column + 1, 1, [&](int) { return total; });
  }

  void add_slices(const Launch& launch) const;

 private:
  static constexpr int kInFlight = 8;  // slices

  __device__ float4* partial(int slice, int64_t row, int64_t column) const {
    return reinterpret_cast<float4*>(sums_ + (slice * flipped_.rows + column) * pitch_ + row);
  }

  template <typename T, typename Sums>
  __device__ void finish(int64_t row, int64_t column, int64_t end, int step,
                         const Sums& sums_of) const {
    const auto total_of = [&](int turn) {
      return Total<T, 4, Sum>{same_bits<Pack<float, 4>>(sums_of(turn))};
    };
    const csr::Epilogue<T, 4> any(flipped_, 0, row);
    if (!is_light_) {
#pragma unroll 1
      for (int turn = 0; column < end; column += step, ++turn) any.store(column, total_of(turn));
      return;
    }
    const csr::LightEpilogue<T, 4> light(flipped_, 0, row);
#pragma unroll 4
    for (int turn = 0; column < end; column += step, ++turn) {
      *reinterpret_cast<Pack<T, 4>*>(any.first_row() + column * flipped_.out_row_stride) =
          light.finished(total_of(turn), 1);
    }
  }

  csr::Problem flipped_;  // the transposed product, in which a layer's outputs are adjacent
  bool is_light_;
  int slices_;
  int64_t pitch_;
  float* sums_;  // [slices][columns][pitch]
};

}  // namespace spmm::prepared
