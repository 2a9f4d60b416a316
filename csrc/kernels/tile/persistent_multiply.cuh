// The main loop's step on sm_90a, for dense and region-sparse products alike.
//
// A team computes the transpose of its part of the result. Each warp holds a side, 16 columns of a
// block of `a`, in registers, where either order in memory can be read and dead parts become zeros.
// The tensor cores read the slab of w from shared memory.
#pragma once

#include "kernels/common/wgmma.cuh"
#include "kernels/tile/persistent_ring.cuh"
#include "kernels/tile/split.cuh"

namespace spmm::tile {

// Where in a block a lane starts to read.
template <typename T>
__device__ int side_offset(bool along_k, int side) {
  const int lane = fresh_thread_index() % kWarp;
  const int column = side * kQuarter;
  if (along_k) return block_offset<T>(column + lane % 16, lane / 16 * kVector<T>);
  if (sizeof(T) == 4) return block_offset<T>(lane % 4, column + lane / 4);
  return block_offset<T>(lane % 8 + lane / 16 * 8, column + lane / 8 % 2 * 8);
}

// A warp's side of a block.
template <typename T>
struct Side {
  static constexpr int kOperands = sizeof(T);  // one for each product along the step

  uint32_t own;  // the block's address and side_offset
  bool along_k;
  unsigned quarters;  // bits 0 and 2 say which halves along k are live

  __device__ Pack<uint4, kOperands> load() const {
    Pack<uint4, kOperands> left{};
    const auto load_all = [&](auto load_at) {
#pragma unroll
      for (int i = 0; i < kOperands; ++i) left.at[i] = load_at(i * 2 * kVector<T>);
    };
    if (quarters == 0) return left;
    if (along_k) {
      load_all([&](int k) { return load_matrices<false>(own ^ k * sizeof(T)); });
    } else if constexpr (sizeof(T) == 2) {
      load_all([&](int k) { return load_matrices<true>(own + block_offset<T>(k, 0)); });
    } else {
      load_all([&](int k) {
        const auto at = [&](int line, int element) {
          return load_shared<uint32_t>((own ^ block_offset<T>(line, element)) +
                                       block_offset<T>(k, 0));
        };
        return uint4{at(0, 0), at(0, 8), at(4, 0), at(4, 8)};
      });
    }
    if (quarters == 5) return left;
#pragma unroll
    for (int i = 0; i < kOperands; ++i) {
      if ((quarters & (2 * i < kOperands ? 1 : 4)) == 0) left.at[i] = {};
    }
    return left;
  }
};

template <typename F>
struct TeamSums {
  using T = typename F::T;

  // at[4i + e] is in row 8i + 2 * (lane % 4) + e % 2 and the side's column lane / 4 + 8 * (e / 2).
  float at[F::kRows / 2] = {};

  __device__ void add(const Side<T>& side, uint32_t slab) {
    const auto left = side.load();
    if constexpr (F::kSplits) {
      add_terms(left, slab);
    } else {
      begin_products(at);
#pragma unroll
      for (int i = 0; i < Side<T>::kOperands; ++i)
        wgmma<T, F::kSlabAlongK>(at, left.at[i], part(slab, i));
      commit_products();
      await_products(at);
    }
  }

  // Writes this warp's half of a block of sums into `staging`, in the order in which store_block
  // reads it.
  __device__ void stage(int block, int side, bool by_columns, uint32_t staging) const {
    const int lane = fresh_thread_index() % kWarp;
    const int row = lane % 4 * 2;
    const int column = side * kQuarter + lane / 4;
    const float* sums = at + 16 * block;
    if (by_columns) {
      const uint32_t own = staging + block_offset<float>(column, row);
#pragma unroll
      for (int i = 0; i < 8; ++i) {
        store_shared((own ^ block_offset<float>(0, i / 2 * 8)) + block_offset<float>(i % 2 * 8, 0),
                     float2{sums[2 * i], sums[2 * i + 1]});
      }
    } else {
      const uint32_t own = staging + block_offset<float>(row, column);
#pragma unroll
      for (int i = 0; i < 16; ++i) {
        store_shared(
            (own ^ block_offset<float>(i % 2, i / 2 % 2 * 8)) + block_offset<float>(i / 4 * 8, 0),
            sums[i]);
      }
    }
  }

 private:
  // Describes the part of the slab that the step's ith product along k reads.
  __device__ static uint64_t part(uint32_t slab, int i, int plane = 0) {
    using Stored = typename F::Stored;
    constexpr int kLineBytes = kBlock * sizeof(Stored);
    const int offset = plane * F::kPlaneBytes + i * (F::kSlabAlongK ? 32 : 16 * kLineBytes);
    return matrix_descriptor(slab, offset, kLineBytes, kBlockBytes<Stored>);
  }

  __device__ void add_terms(const Pack<uint4, 4>& left, uint32_t slab) {
    Terms terms[2];
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const uint4 x = left.at[2 * half];
      const uint4 y = left.at[2 * half + 1];
      terms[half] = split(
          same_bits<Pack<float, 8>>(Pack<uint32_t, 8>{x.x, x.y, y.x, y.y, x.z, x.w, y.z, y.w}));
    }
    float step[F::kRows / 2];
    begin_products(step);
    wgmma<__nv_bfloat16, true, false>(step, terms[0].at[left_term(0)],
                                      part(slab, 0, right_term(0)));
#pragma unroll
    for (int n = 1; n < 2 * kTermProducts; ++n) {
      wgmma<__nv_bfloat16, true>(step, terms[n % 2].at[left_term(n / 2)],
                                 part(slab, n % 2, right_term(n / 2)));
    }
    commit_products();
    await_products(step);
#pragma unroll
    for (int i = 0; i < F::kRows / 2; ++i) at[i] += step[i];
  }
};

}  // namespace spmm::tile
