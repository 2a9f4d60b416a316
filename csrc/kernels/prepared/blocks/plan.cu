// Multiplies by blocks that are made from the CSR arrays for the call.
//
// A thread block scatters each row into them. The indices may have been written since the plan was
// made, so it also notes whether the row still fits. A last kernel computes those that do not from
// their entries, slowly; as a rule it finds none. Both are bound by latency.
#include "kernels/common/launch.cuh"
#include "kernels/csr/epilogue.cuh"
#include "kernels/prepared/blocks/view.h"
#include "kernels/prepared/launch.h"

namespace spmm::prepared {

namespace {

using tile::kBlock;

constexpr int kRowThreads = 128;
constexpr int kMostStripBlocks = 4;  // that share the columns of a strip's misfits

// A row fits if its columns rise and lie in its strip's blocks. Unless those have been zeroed, it
// must also fill them.
template <typename T>
__global__ void __launch_bounds__(kRowThreads)
    scatter_kernel(const __grid_constant__ csr::Problem p, const Blocks blocks, T* values,
                   bool is_zeroed, bool* misfits) {
  await_previous_kernel();
  admit_next_kernel();
  csr::Matrix<T> a(p, 0);
  const csr::Span span = a.span(blockIdx.x);
  const int strip = blockIdx.x / kBlock;
  const int64_t first = blocks.strips.at(strip);
  const int64_t places = (blocks.strips.at(strip + 1) - first) * kBlock;
  const auto element = [&](int64_t block, int64_t column) -> T& {
    return values[(block * kBlock + blockIdx.x % kBlock) * kBlock + column % kBlock];
  };
  bool fits = is_zeroed || span.length() == places;
  for (int64_t at = span.begin + threadIdx.x; at < span.end; at += kRowThreads) {
    const auto [column, weight] = a.entry_at(at);
    const int64_t previous = at == span.begin ? -1 : index_at(p.col, at - 1);
    const int64_t block = blocks.find(strip, static_cast<int>(column / kBlock));
    fits &= block >= 0 && previous < column;
    if (block >= 0) element(block, column) = narrow<T>(weight);
  }
  const bool is_misfit = __syncthreads_or(!fits);
  for (int64_t i = threadIdx.x; is_misfit && i < places; i += kRowThreads) {
    element(first + i / kBlock, i) = narrow<T>(0);
  }
  if (threadIdx.x == 0) misfits[blockIdx.x] = is_misfit;
  a.report();
}

// Thread blocks take a strip, and their threads the columns of b.
template <typename T>
__global__ void __launch_bounds__(kRowThreads)
    misfits_kernel(const __grid_constant__ csr::Problem p, const bool* misfits) {
  static_assert(kBlock == kWarp);
  await_previous_kernel();
  admit_next_kernel();
  csr::Matrix<T> a(p, 0);
  const int64_t first = int64_t{blockIdx.x} * kBlock;
  const bool is_misfit = first + lane_index() < p.rows && misfits[first + lane_index()];
  for (uint32_t left = __ballot_sync(kAllLanes, is_misfit); left != 0; left &= left - 1) {
    const int64_t row = first + __ffs(left) - 1;
    const csr::Span span = a.span(row);
    for (int64_t column = blockIdx.y * kRowThreads + threadIdx.x; column < p.width;
         column += gridDim.y * kRowThreads) {
      const T* b = static_cast<const T*>(p.b.data) + column * p.b.col_stride;
      double sum = 0;
      a.for_entries(span.begin, span.end, 1, [&](auto entry, bool is_present) {
        if (is_present) sum += double{entry.weight} * widen(b[entry.column * p.b.row_stride]);
      });
      const Total<T, 1, Sum> total{{{static_cast<float>(sum)}}};
      csr::Epilogue<T, 1>(p, 0, column).store(row, total);
    }
  }
}

}  // namespace

void run_block_plan(const Product& product, const Launch& on) {
  const csr::Problem& p = product.problem;
  Blocks blocks(product);
  const int64_t size = int64_t{blocks.strips.end} * kBlockSize;
  const int64_t bytes = size * element_bytes(p.dtype);
  void* values = on.allocate(bytes + p.rows);
  bool* misfits = static_cast<bool*>(values) + bytes;
  if (size != p.nnz) check_cuda(cudaMemsetAsync(values, 0, bytes, on.stream), "zeroing");
  blocks.values = values;

  // The misfits read `input` after the result has been written, which may be in its place.
  csr::Problem late = p;
  if (p.input.data == p.out) {
    const int64_t input_bytes = p.rows * p.width * element_bytes(p.dtype);
    void* copy = on.allocate(input_bytes);
    check_cuda(cudaMemcpyAsync(copy, p.out, input_bytes, cudaMemcpyDeviceToDevice, on.stream),
               "copying the input");
    late.input.data = copy;
  }
  dispatch_dtype(p.dtype, [&]<typename T>(Type<T>) {
    if constexpr (sizeof(T) < 8) {  // the path takes no float64
      launch("scattering into blocks", scatter_kernel<T>, {dim3(p.rows), kRowThreads}, on.stream, p,
             blocks, static_cast<T*>(values), size != p.nnz, misfits);
      multiply_blocks(product, blocks, on);
      const dim3 grid(ceil_div(p.rows, kBlock),
                      std::min<int64_t>(ceil_div(p.width, kRowThreads), kMostStripBlocks));
      launch("computing rows that do not fit their blocks", misfits_kernel<T>, {grid, kRowThreads},
             on.stream, late, misfits);
    }
  });
}

}  // namespace spmm::prepared
