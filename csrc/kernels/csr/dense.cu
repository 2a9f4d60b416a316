// Multiplies a nearly dense matrix on the tensor cores, a slab of rows at a time, and repairs the
// product. The expand kernel writes the slab with its zeros: cuBLAS then multiplies halves, and the
// tile kernels float32.
#include <cublas_v2.h>

#include "kernels/common/launch.cuh"
#include "kernels/common/repacked.h"
#include "kernels/csr/dense_shapes.h"
#include "kernels/csr/kernels.h"
#include "kernels/tile/run.h"

namespace spmm::csr {
namespace {

void check_blas(cublasStatus_t status) {
  if (status == CUBLAS_STATUS_SUCCESS) return;
  throw std::runtime_error(std::string("torch_spmm: cuBLAS failed: ") +
                           cublasGetStatusString(status));
}

// The sums stay in float32, whatever PyTorch's settings allow. cuBLAS counts by columns, so it
// computes the transpose.
void multiply_halves(const Problem& p, const RowSlab& a, const RowSlab& product, bool is_direct,
                     cublasHandle_t handle) {
  const cudaDataType type = p.dtype == DType::kFloat16 ? CUDA_R_16F : CUDA_R_16BF;
  const float one = 1;
  const float zero = 0;
  cublasMath_t mode{};
  check_blas(cublasGetMathMode(handle, &mode));
  check_blas(cublasSetMathMode(handle, CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION));
  const cublasStatus_t status = cublasGemmEx(
      handle, CUBLAS_OP_N, CUBLAS_OP_N, sums_pitch(p), a.rows, blas_inner(p), &one, p.b.data, type,
      p.b.row_stride, a.data, type, a.pitch, &zero, product.data, is_direct ? type : CUDA_R_32F,
      product.pitch, CUBLAS_COMPUTE_32F, CUBLAS_GEMM_DEFAULT);
  check_blas(cublasSetMathMode(handle, mode));
  check_blas(status);
}

}  // namespace

void run_dense(const Problem& p, const Choice& choice, const Gpu& gpu, const Context& context) {
  const DenseShape& shape = choice.dense;
  const int64_t bytes = element_bytes(p.dtype);
  RowSlab product{0, 0, nullptr, shape.is_direct ? p.out_row_stride : sums_pitch(p)};
  if (!shape.is_direct) {
    product.data = context.allocate(shape.slices * shape.slab_rows * product.pitch * 4);
  }
  RowSlab a{0, 0, nullptr, repacked_pitch(p.inner, p.dtype)};
  Faults faults;
  if (choice.kernel == Kernel::kExpand) {
    a.data = context.allocate(shape.slab_rows * a.pitch * bytes);
    if (const int64_t more = blas_inner(p) - p.inner) {  // b is then a copy, with room for them
      const int64_t row_bytes = p.b.row_stride * bytes;
      char* end = static_cast<char*>(const_cast<void*>(p.b.data)) + p.inner * row_bytes;
      check_cuda(cudaMemsetAsync(end, 0, more * row_bytes, context.stream), "zeroing");
    }
  } else {
    faults.count = shape.row_blocks * ceil_div(p.width, kTensorColumns) * shape.slices;
    faults.words = static_cast<int*>(context.allocate(faults.count * 4));
  }

  for (int64_t first = 0; first < p.rows; first += shape.slab_rows) {
    a.first_row = product.first_row = first;
    a.rows = product.rows = std::min(shape.slab_rows, p.rows - first);
    if (shape.is_direct) product.data = static_cast<char*>(p.out) + first * product.pitch * bytes;
    if (choice.kernel == Kernel::kTensor) {
      launch_tensor(p, shape, product, faults.words, context.stream);
      if (shape.is_direct) product.rows = 0;  // it has repaired them itself
    } else if (launch_expand(p, a, true, context.stream); p.dtype == DType::kFloat32) {
      tile::Problem t = split_problem(p, a.rows);
      t.w.data = a.data;
      t.a = p.b;
      t.out = product.data;
      t.out_row_stride = product.pitch;
      const tile::Choice own = tile::choose(t, gpu, choice.generation);
      tile::run(t, own, gpu, context.allocate(tile::scratch_bytes(t, own)), context.stream);
    } else {
      multiply_halves(p, a, product, shape.is_direct, context.blas());
    }
    launch_repair(p, shape, product, faults, context.stream);
  }
}

}  // namespace spmm::csr
