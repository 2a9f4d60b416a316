// The CPU side of the conversions.
#include <ATen/Parallel.h>

#include <numeric>
#include <span>

#include "kernels/cpu/block_dots.h"
#include "kernels/cpu/blocks.h"
#include "ops/layouts/edges.h"

namespace spmm::ops::on_cpu {
namespace {

struct Runner {
  template <typename Job>
  static void run(const JobCall<Job>& call) {
    constexpr int64_t kGrain = 1 << 14;  // the fewest tasks that a thread is woken for; an estimate
    for (int64_t item = 0; item < call.items; ++item) {
      at::parallel_for(0, call.job.tasks(), kGrain, [&](int64_t begin, int64_t end) {
        const Job job = call.job;  // a copy, which its own stores cannot alias
        for (int64_t task = begin; task < end; ++task) {
          const layouts::Fault fault = job.run(item, task);
          TORCH_CHECK(fault == nullptr, layouts::caller_of<Job>(), ": ", fault);
        }
      });
    }
  }

  static void run(const JobCall<layouts::BlocksAsCsr>& call) {
    for (int64_t item = 0; item < call.items; ++item) {
      const layouts::Fault fault = cpu::blocks_as_csr(call.job, item);
      TORCH_CHECK(fault == nullptr, layouts::caller_of<layouts::BlocksAsCsr>(), ": ", fault);
    }
  }

  // A counting sort. The numbers come in ascending order, so each is its own place.
  static void sort_edges(Tensor& row, Tensor& order, int rows) {
    const std::span unsorted(row.const_data_ptr<int32_t>(), row.size(0));
    std::vector<int32_t> next(int64_t{rows} + 1);
    for (const int32_t each : unsorted) ++next[each + 1];
    std::partial_sum(next.begin(), next.end(), next.begin());
    const Tensor sorted = row.new_empty(row.sizes());
    auto* const sorted_rows = sorted.mutable_data_ptr<int32_t>();
    auto* const numbers = order.mutable_data_ptr<int32_t>();
    int32_t number = 0;
    for (const int32_t each : unsorted) numbers[next[each]++] = number++;
    for (int32_t each = 0; each < rows; ++each) {
      std::fill(sorted_rows + (each == 0 ? 0 : next[each - 1]), sorted_rows + next[each], each);
    }
    row = sorted;
  }
};

// Whatever is unusual or wrong goes by way of CSR, which also says what is wrong.
Tensor multiply_blocks(const Tensor& crow, const Tensor& col, const Tensor& values, const Tensor& b,
                       const MaybeTensor& input, double beta, double alpha,
                       const MaybeTensor& beta_tensor, const MaybeTensor& alpha_tensor,
                       std::string_view reduce) {
  check_blocks(crow, col, values, inner_size(b));
  const bool is_plain = !input && alpha == 1 && !alpha_tensor && !beta_tensor && reduce == "sum" &&
                        crow.dim() == 1 && b.dim() <= 2 && b.scalar_type() == values.scalar_type();
  const int64_t block_rows = crow.size(-1) - 1, width = b.dim() > 1 ? b.size(1) : 1;
  if (is_plain && block_rows > 0 && b.numel() > 0 && cpu::takes_block_dots(values.size(2), width)) {
    const DType dtype = parse_dtype(kLayouts, "b", b);
    const Tensor pointers = crow.contiguous(), indices = col.contiguous();
    const Tensor blocks = values.contiguous(), columns = b.t().contiguous();
    const layouts::Bsr a{{indices_of(pointers), block_rows, col.size(0)},
                         indices_of(indices),
                         blocks.const_data_ptr(),
                         values.size(1),
                         values.size(2)};
    at::DimVector shape(b.sizes());
    shape[0] = block_rows * a.height;
    Tensor out = b.new_empty(shape);
    if (cpu::multiply_by_block_dots(
            {dtype, a, columns.const_data_ptr(), out.mutable_data_ptr(), b.size(0), width})) {
      return out;
    }
  }
  return multiply_blocks_as_csr(crow, col, values, b, input, beta, alpha, beta_tensor, alpha_tensor,
                                reduce);
}

}  // namespace

TORCH_LIBRARY_IMPL(spmm, CPU, m) {
  register_jobs<Runner>(m);
  register_edge_jobs<Runner>(m);
  m.impl("_bsr_product", TORCH_FN(multiply_blocks));
}

}  // namespace spmm::ops::on_cpu
