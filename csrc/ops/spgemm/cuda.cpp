// The CUDA side of sparse times sparse.
#include <ATen/Context.h>
#include <ATen/EmptyTensor.h>
#include <c10/cuda/CUDAGraphsC10Utils.h>

#include "kernels/spgemm/run.h"
#include "ops/common/on_cuda.h"
#include "ops/spgemm/call.h"
#include "ops/spgemm/limits.h"

namespace spmm::ops::on_cuda {
namespace {

// Runs kernels that write a report, waits for them, and raises if they found invalid indices.
template <typename Enqueue>
spgemm::Report await_report(const SparseOperands& operands, const Enqueue& enqueue) {
  TORCH_CHECK(c10::cuda::currentStreamCaptureStatusMayInitCtx() == c10::cuda::CaptureStatus::None,
              operands.op, ": cannot be captured in a CUDA graph, as it waits for the size of its ",
              "result. Call it once beforehand, and capture spgemm_values");
  const at::TensorBase pinned =
      at::detail::empty_cpu({sizeof(spgemm::Report)}, at::kByte, /*pin_memory=*/true);
  void* on_device = nullptr;
  C10_CUDA_CHECK(cudaHostGetDevicePointer(&on_device, pinned.mutable_data_ptr(), 0));
  enqueue(static_cast<spgemm::Report*>(on_device));
  c10::cuda::stream_synchronize(current_stream());
  const spgemm::Report report = *static_cast<spgemm::Report*>(pinned.mutable_data_ptr());
  if (!report.is_valid) operands.validate();
  TORCH_CHECK(report.is_valid, operands.op, ": the indices changed during the call");
  return report;
}

void enqueue_survey(const SparseOperands& operands, spgemm::Report* report) {
  const at::DataPtr scratch = allocate_on_cuda(spgemm::kSurveyScratchBytes);
  spgemm::survey(operands.problem(), current_gpu(), scratch.get(), report, current_stream());
}

void validate_if_asked(const SparseOperands& operands) {
  if (checks_invariants()) operands.validate();
}

// Leaves the parts in a's place, and gives the matrix that adds up their products.
Sparse cut_rows_of_a(SparseOperands& operands) {
  const spgemm::Problem problem = operands.problem();
  const int64_t parts = spgemm::rows_when_cut(problem.a);
  const Tensor& values = operands.a.values;
  Sparse sums{values.new_empty({problem.a.rows + 1}, at::kLong),
              values.new_empty({parts}, at::kLong), values.new_empty({parts}), parts};
  const Tensor pointers = values.new_empty({parts + 1}, at::kLong);
  spgemm::cut_rows(
      problem,
      {parts, pointers.mutable_data_ptr<int64_t>(), sums.crow.mutable_data_ptr<int64_t>(),
       sums.col.mutable_data_ptr<int64_t>(), sums.values.mutable_data_ptr()},
      current_stream());
  operands.a.crow = pointers;
  return sums;
}

class CudaEngine : public SparseEngine {
 public:
  explicit CudaEngine(const LimitSettings* settings = nullptr) : settings_(settings) {}

  Orders survey(const SparseOperands& operands) const override {
    const spgemm::Report report =
        await_report(operands, [&](spgemm::Report* to) { enqueue_survey(operands, to); });
    return std::to_array(report.order);
  }

  void check(const SparseOperands& operands) const override {
    validate_if_asked(operands);
    enqueue_survey(operands, nullptr);
  }

  // Far-flung columns need deep tries, which only tests should prefer to one sort of b.
  int64_t most_columns(const Sparse& b) const override {
    return settings_ ? spgemm::kMaxColumns
                     : std::min(spgemm::kMaxColumns, 16 * b.nnz() + (1 << 24));
  }

  // One thread block goes through all entries of a row of a, so a huge row is multiplied in parts,
  // whose results a second product adds up. That copies the whole result, which pays only if it is
  // not much larger than the row. Unless the shape makes sure of that, finding out takes a pass.
  Sparse multiply(const SparseOperands& operands) const override {
    constexpr int64_t kProductsPerEntry = 64;  // that the card makes while a block takes an entry
    const bool is_small = real(operands.a.rows()) * real(operands.b.columns) <=
                          real(kProductsPerEntry * spgemm::kHugeRow);
    const double pass = spgemm::kHugeRow + operands.problem().likely_products() / kProductsPerEntry;
    const int64_t most =
        settings_ ? INT64_MAX
                  : spgemm::kHugeRow + (is_small ? 0 : static_cast<int64_t>(std::min(pass, 1e18)));
    const Counted whole = counted(operands, most);
    const int64_t longest = whole.report.longest;
    if (longest <= most) return filled(operands, whole);

    SparseOperands first = operands;
    const at::ScalarType dtype = operands.a.values.scalar_type();
    for (Sparse* each : {&first.a, &first.b}) {
      each->values = each->values.to(at::promote_types(dtype, at::kFloat));
    }
    const Sparse sums = cut_rows_of_a(first);
    const Counted parts = counted(first);
    if (parts.report.nnz == 0 ||
        parts.report.nnz > std::min(kProductsPerEntry * longest, int64_t{INT32_MAX})) {
      return filled(operands, counted(operands));
    }
    SparseOperands second = operands;
    second.a = sums;
    second.b = filled(first, parts);
    Sparse result = filled(second, counted(second));
    result.values = result.values.to(dtype);
    return result;
  }

  void fill_pattern(const SparseOperands& operands, const Tensor& values) const override {
    validate_if_asked(operands);
    at::DataPtr scratch;
    spgemm::fill_pattern(plan(operands, scratch), values.mutable_data_ptr());
  }

  void intersect(const SparseOperands& operands, const Tensor& values,
                 const Tensor& found) const override {
    spgemm::intersect(operands.problem(), current_gpu(), values.mutable_data_ptr(),
                      found.mutable_data_ptr<bool>(), current_stream());
  }

 private:
  struct Counted {
    at::DataPtr scratch;
    spgemm::Call call{};
    spgemm::Report report{};
  };

  Counted counted(const SparseOperands& operands, int64_t most_entries = INT64_MAX) const {
    Counted found;
    found.call = plan(operands, found.scratch);
    found.report = await_report(
        operands, [&](spgemm::Report* to) { spgemm::count(found.call, most_entries, to); });
    return found;
  }

  static Sparse filled(const SparseOperands& operands, const Counted& counted) {
    Sparse result = operands.allocate_result(counted.report.nnz);
    spgemm::fill(counted.call,
                 {result.crow.mutable_data_ptr(), result.col.mutable_data_ptr(),
                  result.values.mutable_data_ptr(), result.col.scalar_type() == at::kLong},
                 at::globalContext().deterministicAlgorithms());
    return result;
  }

  spgemm::Call plan(const SparseOperands& operands, at::DataPtr& scratch) const {
    const spgemm::Problem problem = operands.problem();
    const Gpu gpu = current_gpu();
    const spgemm::Limits limits = limits_with(settings_, problem.a.rows, problem.likely_products(),
                                              accumulator_bytes(problem.dtype), gpu);
    scratch = allocate_on_cuda(spgemm::scratch_bytes(problem));
    return {problem, limits, gpu, scratch.get(), current_stream()};
  }

  const LimitSettings* settings_;
};

std::vector<Tensor> tuned(at::TensorList a, at::TensorList b, int64_t columns,
                          at::TensorList pattern, const LimitSettings& settings) {
  TORCH_CHECK(a.size() == 3 && b.size() == 3 && (pattern.empty() || pattern.size() == 2), kSpgemm,
              ": expected three arrays for a and for b, and two or none for the pattern");
  const auto of_pattern = [&](int i) {
    return pattern.empty() ? std::nullopt : std::optional(pattern[i]);
  };
  SparseOperands operands = check_sparse_operands(
      pattern.empty() ? kSpgemm : kSpgemmValues, {a[0], a[1], a[2]}, {b[0], b[1], b[2]},
      {b[0].numel() - 1, columns}, false, of_pattern(0), of_pattern(1), true);
  const CudaEngine engine(&settings);
  if (pattern.empty()) return sparse_product(engine, std::move(operands), false);
  return {sparse_product_values(engine, std::move(operands))};
}

}  // namespace

TORCH_LIBRARY_IMPL(spmm, CUDA, m) {
  SparseOperators<CudaEngine>::register_with(m);
  m.impl("_spgemm_tuned", TORCH_FN(tuned));
}

}  // namespace spmm::ops::on_cuda
