// Runs float32 on the tensor cores: by the fused kernel, or the tile kernels with every block live.
#include "kernels/common/launch.cuh"
#include "kernels/csr/epilogue.cuh"
#include "kernels/fused/run.h"
#include "kernels/fused/terms.cuh"
#include "kernels/prepared/dense/view.h"
#include "kernels/prepared/launch.h"

namespace spmm::prepared {
namespace {

constexpr int kThreads = 256;

// A thread splits eight adjacent elements of a column of b.
__global__ void __launch_bounds__(kThreads)
    split_kernel(const __grid_constant__ csr::Problem p, unsigned eights, uint4* planes) {
  await_previous_kernel();
  admit_next_kernel();
  const unsigned at = blockIdx.x * kThreads + threadIdx.x;
  if (at / eights >= p.width) return;
  const float* column = static_cast<const float*>(p.b.data) + at / eights * p.b.col_stride;
  Pack<float, 8> floats;
#pragma unroll
  for (int i = 0; i < 8; ++i) {
    const int k = at % eights * 8 + i;
    floats.at[fused::place_of(i)] = k < p.inner ? column[k] : 0;
  }
  const tile::Terms terms = tile::split(floats);
#pragma unroll
  for (int plane = 0; plane < 3; ++plane) planes[plane * p.width * eights + at] = terms.at[plane];
}

// A thread adds up the slices of two adjacent results.
__global__ void __launch_bounds__(kThreads)
    finish_kernel(const __grid_constant__ csr::Problem p, const float* weights, const float2* sums,
                  int slices) {
  await_previous_kernel();
  admit_next_kernel();
  const auto pairs = static_cast<unsigned>(p.rows / 2);
  const unsigned at = blockIdx.x * kThreads + threadIdx.x;
  const int64_t column = at / pairs;
  if (column >= p.width) return;
  float both[2] = {};
#pragma unroll 4
  for (int slice = 0; slice < slices; ++slice) {
    const float2 part = sums[slice * p.width * pairs + at];
    both[0] += part.x;
    both[1] += part.y;
  }
#pragma unroll
  for (int i = 0; i < 2; ++i) {
    const int64_t row = at % pairs * 2 + i;
    if (!isfinite(both[i])) {
      const float* b = static_cast<const float*>(p.b.data) + column * p.b.col_stride;
      double again = 0;
      for (int64_t k = 0; k < p.inner; ++k) again += double{weights[row * p.inner + k]} * b[k];
      both[i] = static_cast<float>(again);
    }
    csr::Epilogue<float, 1>(p, 0, column).store(row, Total<float, 1, Sum>{{{both[i]}}});
  }
}

}  // namespace

void run_split(const Product& product, const Launch& on) {
  const csr::Problem& p = product.problem;
  const auto* weights = static_cast<const float*>(product.packed.parts[0]);
  const std::optional<fused::Choice> choice = fused_choice(product);
  if (!choice) {
    tile::Problem t = transposed(product);
    t.a = {weights, 0, 1, t.inner};
    return on.run(product.device, t);
  }
  const fused::Problem f = fused_problem(product);
  auto* planes = static_cast<uint4*>(on.allocate(f.x_bytes()));
  auto* sums = static_cast<float*>(on.allocate(choice->sums_bytes(f)));
  const auto eights = static_cast<unsigned>(f.pitch() / 8);
  launch("splitting the input", split_kernel,
         {dim3(ceil_div(p.width * eights, kThreads)), kThreads}, on.stream, p, eights, planes);
  fused::run(f, *choice, planes, sums, on.stream);
  launch("adding up slices", finish_kernel,
         {dim3(ceil_div(p.width * p.rows / 2, kThreads)), kThreads}, on.stream, p, weights,
         reinterpret_cast<const float2*>(sums), choice->slices);
}

}  // namespace spmm::prepared
