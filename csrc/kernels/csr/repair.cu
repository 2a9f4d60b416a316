// Turns the product of the tensor cores into the result; repair.cuh says how it is made right.
//
// A thread takes a vector of a row, and adds up its slices. Where the product lies in the result
// already, it only checks a few such vectors. Bound by L2, and where it repairs by latency.
#include "kernels/common/launch.cuh"
#include "kernels/csr/epilogue.cuh"
#include "kernels/csr/kernels.h"
#include "kernels/csr/repair.cuh"

namespace spmm::csr {
namespace {

constexpr int kRepairThreads = 128;
constexpr int kInFlight = 8;     // slices
constexpr int kCheckedRows = 4;  // that a thread looks at, where the product is in the result

template <typename T>
struct Thread {
  static constexpr int N = kVector<T>;
  using Sums = Total<T, N, Sum>;

  const Problem& p;
  int column;

  __device__ Sums walk(int64_t row) const {
    Matrix<T> a(p, 0);
    const Sums sums = walk_row<8>(p, a, row, column);
    a.report();
    return sums;
  }

  __device__ void check(const RowSlab& slab, int64_t first) const {
    T* own = static_cast<T*>(slab.data) + first * slab.pitch + column;
    unsigned wrong = 0;
#pragma unroll
    for (int i = 0; i < kCheckedRows; ++i) {
      const int64_t down = min(int64_t{i}, slab.rows - 1 - first);
      if (!is_finite(p, column, widen(load_global<Pack<T, N>>(own + down * slab.pitch))))
        wrong |= 1 << down;
    }
#pragma unroll 1
    for (; wrong != 0; wrong &= wrong - 1) {
      const int down = __ffs(wrong) - 1;
      store_streaming(own + down * slab.pitch, walk(slab.first_row + first + down).rounded());
    }
  }

  __device__ void finish(const RowSlab& slab, int slices, int64_t row) const {
    const auto* own = reinterpret_cast<const Sums*>(static_cast<const float*>(slab.data) +
                                                    row * slab.pitch + column);
    const int64_t step = slab.rows * slab.pitch / N;
    Sums sums = Sums::zero();
#pragma unroll 1
    for (int first = 0; first < slices; first += kInFlight) {
      // Without a predicate, no load waits for another.
      Sums parts[kInFlight];
#pragma unroll
      for (int i = 0; i < kInFlight; ++i) parts[i] = own[min(first + i, slices - 1) * step];
#pragma unroll
      for (int i = 0; i < kInFlight; ++i) {
#pragma unroll
        for (int j = 0; j < N; ++j) {
          sums.values.at[j] = fmaf(first + i < slices, parts[i].values.at[j], sums.values.at[j]);
        }
      }
    }
    if (!is_finite(p, column, sums.values)) sums = walk(slab.first_row + row);
    Epilogue<T, N>(p, 0, column).store(slab.first_row + row, sums);
  }
};

template <typename T, bool kIsDirect>
__global__ void __launch_bounds__(kRepairThreads, kIsDirect ? 6 : 5)
    repair_kernel(const __grid_constant__ Problem p, const RowSlab slab, int slices,
                  unsigned vectors, const Faults faults) {
  const unsigned at = blockIdx.x * kRepairThreads + threadIdx.x;
  const int64_t row = at / vectors * (kIsDirect ? kCheckedRows : 1);
  const Thread<T> thread{p, static_cast<int>(at % vectors * kVector<T>)};
  await_previous_kernel();
  admit_next_kernel();
  // The last block has no rows, and reports for the tensor kernel.
  for (int64_t i = threadIdx.x; blockIdx.x == gridDim.x - 1 && i < faults.count;
       i += kRepairThreads) {
    if (faults.words[i] != 0) report_faults(faults.words[i]);
  }
  if (row >= slab.rows) return;
  if constexpr (kIsDirect) {
    thread.check(slab, row);
  } else {
    thread.finish(slab, slices, row);
  }
}

}  // namespace

void launch_repair(const Problem& p, const DenseShape& shape, const RowSlab& slab,
                   const Faults& faults, cudaStream_t stream) {
  const auto start = [&]<typename T>(Type<T>) {
    const int64_t vectors = ceil_div(p.width, kVector<T>);
    const int64_t threads = ceil_div(slab.rows, shape.is_direct ? kCheckedRows : 1) * vectors;
    launch("repairing the product",
           shape.is_direct ? repair_kernel<T, true> : repair_kernel<T, false>,
           {dim3(ceil_div(threads, kRepairThreads) + 1), kRepairThreads}, stream, p, slab,
           shape.slices, static_cast<unsigned>(vectors), faults);
  };
  p.dtype == DType::kFloat32 ? start(Type<float>{}) : dispatch_half(p.dtype, start);
}

}  // namespace spmm::csr
