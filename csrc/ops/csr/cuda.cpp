// The CUDA side of the plain-array operators.
#include <ATen/cuda/CUDAContextLight.h>
#include <c10/cuda/CUDAGuard.h>
#include <torch/library.h>

#include "kernels/csr/cusparse.h"
#include "ops/common/on_cuda.h"
#include "ops/csr/general.h"

namespace spmm::ops::on_cuda {
namespace {

csr::Kernel parse_kernel(std::string_view name) {
  return parse_name<csr::Kernel>(kMm, "kernel, on CUDA,", name, csr::kKernelNames);
}

void validate_if_asked(const CsrArguments& arguments, const CsrCall& call) {
  if (checks_invariants()) {
    validate_indices(arguments.op, arguments.crow, arguments.col, call.problem().inner);
  }
}

// cuSPARSE wants one index type, and arrays that start on 16 bytes.
Tensor multiply_with_cusparse(const CsrArguments& given) {
  const auto tidy = [](const Tensor& tensor, at::ScalarType dtype) {
    const bool aligned = reinterpret_cast<uintptr_t>(tensor.const_data_ptr()) % kVectorBytes == 0;
    return tensor.to(dtype, false, !aligned || !tensor.is_contiguous(),
                     at::MemoryFormat::Contiguous);
  };
  const at::ScalarType index = c10::promoteTypes(given.crow.scalar_type(), given.col.scalar_type());
  const at::ScalarType dtype = given.b.scalar_type();
  CsrCall call({given.op, tidy(given.crow, index), tidy(given.col, index),
                tidy(given.values, dtype), tidy(given.b, dtype)});
  Tensor out = call.write_to(empty_like_on_cuda(call.output_shape(), given.b));
  if (call.output_is_empty() || call.problem().nnz == 0) return out.zero_();
  at::DataPtr workspace;
  csr::run_cusparse(call.problem(), at::cuda::getCurrentCUDASparseHandle(), [&](size_t bytes) {
    workspace = allocate_on_cuda(static_cast<int64_t>(bytes));
    return workspace.get();
  });
  return out;
}

Tensor multiply(const CsrArguments& arguments, KernelName name, csr::Overrides overrides = {}) {
  CsrCall call(arguments);
  const c10::cuda::CUDAGuard guard(arguments.b.device());
  validate_if_asked(arguments, call);
  if (name) overrides.kernel = parse_kernel(*name);
  if (overrides.kernel == csr::Kernel::kCusparse) {
    TORCH_CHECK(call.problem().reduce == Reduce::kSum && arguments.input == nullptr, arguments.op,
                ": expected reduce to be sum for kernel 'cusparse', but got '", arguments.reduce,
                "'");
    return multiply_with_cusparse(arguments);
  }

  Tensor out = call.write_to(output_on_cuda(arguments.extras, call.output_shape(), arguments.b));
  if (call.output_is_empty()) return out;
  run_csr_kernel(arguments.op, name, call.problem(), overrides);
  return out;
}

Tensor mm(const Tensor& crow, const Tensor& col, const Tensor& values, const Tensor& b,
          std::string_view reduce, KernelName kernel) {
  return multiply({kMm, crow, col, values, b, reduce}, kernel);
}

Tensor addmm(const Tensor& input, const Tensor& crow, const Tensor& col, const Tensor& values,
             const Tensor& b, const at::Scalar& beta, const at::Scalar& alpha) {
  return multiply({kAddmm, crow, col, values, b, "sum", &input, beta, alpha}, std::nullopt);
}

Tensor general(const CsrArguments& arguments) { return multiply(arguments, std::nullopt); }

Tensor tuned(const Tensor& crow, const Tensor& col, const Tensor& values, const Tensor& b,
             std::string_view kernel, const c10::Dict<std::string, int64_t>& settings,
             std::string_view reduce, const std::optional<Tensor>& input, const at::Scalar& beta,
             const at::Scalar& alpha) {
  csr::Overrides overrides;
  for (const auto& setting : settings) {
    overrides.set(parse_name<csr::Setting>(kMm, "a setting", setting.key(), csr::kSettingNames),
                  setting.value());
  }
  return multiply({kMm, crow, col, values, b, reduce, input ? &*input : nullptr, beta, alpha},
                  kernel, overrides);
}

}  // namespace

TORCH_LIBRARY_IMPL(spmm, CUDA, m) {
  m.impl("csr_mm_arrays", TORCH_FN(mm));
  m.impl("csr_addmm_arrays", TORCH_FN(addmm));
  using General = BothForms<run_general<general>>;
  m.impl("_csr_product", TORCH_FN(General::plain));
  m.impl("_csr_product_into", TORCH_FN(General::into));
  m.impl("_csr_tuned", TORCH_FN(tuned));
}

}  // namespace spmm::ops::on_cuda
