// The CPU side of sparse times sparse.
#include <ATen/ops/empty.h>

#include "kernels/cpu/spgemm.h"
#include "ops/common/host_memory.h"
#include "ops/spgemm/call.h"

namespace spmm::ops::on_cpu {
namespace {

using spgemm::Order;

class CpuEngine : public SparseEngine {
 public:
  Orders survey(const SparseOperands& operands) const override {
    operands.validate();
    const spgemm::Problem p = operands.problem();
    return {cpu::order_of(p.a), cpu::order_of(p.b), cpu::order_of(p.pattern)};
  }

  void check(const SparseOperands& operands) const override { operands.validate(); }

  // Each thread has an accumulator for each column.
  int64_t most_columns(const Sparse& b) const override {
    return std::min(spgemm::kMaxColumns, 8 * b.nnz() + (1 << 20));
  }

  Sparse multiply(const SparseOperands& given) const override {
    const SparseOperands operands = for_kernels(given);
    const spgemm::Problem problem = operands.problem();
    // Counting takes as long as the products, so a hopeless result is refused before it.
    if (cpu::count_products(problem) > 1 << 26) {
      operands.check_host_memory(cpu::least_entries(problem));
    }
    const Tensor counted = at::empty({problem.a.rows + 1}, at::kLong);
    auto* crow = counted.mutable_data_ptr<int64_t>();
    const Order b_order =
        cpu::count_product(problem, crow) ? cpu::order_of(problem.b) : Order::kCanonical;
    Sparse result = operands.allocate_result(crow[problem.a.rows]);
    result.crow.copy_(counted);
    for (const Tensor& array : {result.col, result.values}) {
      advise_huge_pages(array.mutable_data_ptr(), array.nbytes());
    }
    cpu::fill_product(problem, b_order, crow,
                      {nullptr, result.col.mutable_data_ptr(), result.values.mutable_data_ptr(),
                       result.col.scalar_type() == at::kLong});
    return result;
  }

  void fill_pattern(const SparseOperands& given, const Tensor& values) const override {
    SparseOperands operands = for_kernels(given);
    const spgemm::Problem p = operands.problem();
    const int64_t size = p.b.rows + p.b.nnz + p.pattern.nnz;
    const bool searches =
        cpu::count_products(p) > static_cast<double>(cpu::kProductsForSearch * size);
    Order b_order = cpu::order_of(p.b);
    if (searches && b_order == Order::kUnsorted) {
      operands.b = with_sorted_rows(operands.b);
      b_order = Order::kSorted;
    }
    cpu::fill_pattern(operands.problem(), b_order, values.mutable_data_ptr());
  }

  void intersect(const SparseOperands& operands, const Tensor& values,
                 const Tensor& found) const override {
    cpu::intersect(operands.problem(), values.mutable_data_ptr(), found.mutable_data_ptr<bool>());
  }

 private:
  static SparseOperands for_kernels(SparseOperands operands) {
    operands.validate();
    operands.b.col = operands.b.col.to(at::kInt);
    return operands;
  }
};

}  // namespace

TORCH_LIBRARY_IMPL(spmm, CPU, m) { SparseOperators<CpuEngine>::register_with(m); }

}  // namespace spmm::ops::on_cpu
