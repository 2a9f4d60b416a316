// Calls cuSPARSE's CSR_ALG2 once for each item of the batch and slab of columns.
#include <memory>
#include <stdexcept>
#include <string>

#include "kernels/csr/cusparse.h"

namespace spmm::csr {
namespace {

// The most columns of b in one call. cuSPARSE has returned zeros, without an error, for about twice
// as many.
constexpr int64_t kMaxColumns = 1 << 19;

void check(cusparseStatus_t status) {
  if (status == CUSPARSE_STATUS_SUCCESS) return;
  throw std::runtime_error(std::string("spmm::csr_mm: cuSPARSE failed: ") +
                           cusparseGetErrorString(status));
}

cudaDataType data_type(DType dtype) {
  constexpr cudaDataType kTypes[] = {CUDA_R_64F, CUDA_R_32F, CUDA_R_16F, CUDA_R_16BF};
  return kTypes[static_cast<int>(dtype)];
}

auto describe_dense(const Problem& p, int64_t rows, int64_t stride, const void* data) {
  cusparseDnMatDescr_t matrix = nullptr;
  check(cusparseCreateDnMat(&matrix, rows, p.width, stride, const_cast<void*>(data),
                            data_type(p.dtype), CUSPARSE_ORDER_ROW));
  return std::unique_ptr<cusparseDnMatDescr, decltype(&cusparseDestroyDnMat)>(matrix,
                                                                              cusparseDestroyDnMat);
}

void run_one(const Problem& p, cusparseHandle_t handle,
             const std::function<void*(size_t)>& allocate) {
  const cusparseIndexType_t index = p.col.is_int64 ? CUSPARSE_INDEX_64I : CUSPARSE_INDEX_32I;
  cusparseConstSpMatDescr_t a = nullptr;
  check(cusparseCreateConstCsr(&a, p.rows, p.inner, p.nnz, p.crow.data, p.col.data, p.values.data,
                               index, index, CUSPARSE_INDEX_BASE_ZERO, data_type(p.dtype)));
  const std::unique_ptr<const cusparseSpMatDescr, decltype(&cusparseDestroySpMat)> owner(
      a, cusparseDestroySpMat);
  const auto b = describe_dense(p, p.inner, p.out_row_stride, p.b.data);
  const auto out = describe_dense(p, p.rows, p.out_row_stride, p.out);

  const bool is_double = p.dtype == DType::kFloat64;
  const double doubles[] = {1, 0};
  const float floats[] = {1, 0};
  const auto call = [&](auto function, auto last) {
    const auto scalar = [&](int i) {
      return is_double ? static_cast<const void*>(doubles + i) : floats + i;
    };
    check(function(handle, CUSPARSE_OPERATION_NON_TRANSPOSE, CUSPARSE_OPERATION_NON_TRANSPOSE,
                   scalar(0), a, b.get(), scalar(1), out.get(), is_double ? CUDA_R_64F : CUDA_R_32F,
                   CUSPARSE_SPMM_CSR_ALG2, last));
  };
  size_t bytes = 0;
  call(cusparseSpMM_bufferSize, &bytes);
  call(cusparseSpMM, allocate(bytes));
}

}  // namespace

void run_cusparse(const Problem& p, cusparseHandle_t handle,
                  const std::function<void*(size_t)>& allocate) {
  for (int64_t item = 0; item < p.batch; ++item) {
    for (int64_t column = 0; column < p.width; column += kMaxColumns) {
      run_one(p.slab(item, 1, column, kMaxColumns), handle, allocate);
    }
  }
}

}  // namespace spmm::csr
