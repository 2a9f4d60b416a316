// The CPU side of prepared matrices.
#include "kernels/cpu/csr.h"
#include "ops/common/host_memory.h"
#include "ops/prepared/general.h"

namespace spmm::ops {

Tensor PreparedCall::multiply_csr_on_cpu(KernelName kernel) {
  const csr::Problem& p = csr_.problem();
  if (cpu::takes_dots(p) || cpu::takes_panels(p)) {
    Tensor out = csr_.write_to(args_.extras.output(output_shape(), b_));
    run_on_cpu(kPrepared, p, kernel);
    return activate(p.activation, std::move(out));
  }
  Tensor product = multiply_on_cpu(csr_arguments(), kernel);
  if (args_.linear) product = product.t().contiguous().view(output_shape());
  return activate(p.activation, std::move(product));
}

namespace on_cpu {
namespace {

void expand(const prepared::Layout& layout, const prepared::Product& product,
            const prepared::Slab& slab) {
  const csr::Problem& p = product.problem;
  advise_huge_pages(slab.data, slab.rows * p.inner * element_bytes(p.dtype));
  if (&layout != &prepared::kCsr) return layout.expand_on_cpu(product, slab);
  raise_any_fault(kPrepared, cpu::expand(p, slab.first_row, slab.rows, slab.data));
}

// The name of an instruction set forces the path "csr" with it.
Tensor multiply(const PreparedArguments& arguments, KernelName forced) {
  PreparedCall call(arguments, {});
  const bool is_kernel = forced && std::ranges::count(cpu::kKernelNames, *forced) > 0;
  if (call.choose(is_kernel ? "csr" : forced).path->name == "dense") {
    return call.multiply_dense(expand);
  }
  return call.multiply_csr_on_cpu(is_kernel ? forced : std::nullopt);
}

Tensor dense_rows(at::TensorList tensors, at::IntArrayRef plan, int64_t rows, int64_t columns,
                  int64_t first, int64_t count) {
  return expand_rows(tensors, plan, rows, columns, first, count, expand);
}

Tensor vote(const Tensor& crow, const Tensor& col, const Tensor& kept, const Tensor& labels,
            int64_t round) {
  return vote_with(crow, col, kept, labels, round, [](const prepared::Voting& voting) {
    for (int row = 0; row < voting.rows; ++row) {
      voting.vote(row, [](int64_t* kept, int64_t offer) { *kept = std::max(*kept, offer); });
    }
  });
}

}  // namespace

TORCH_LIBRARY_IMPL(spmm, CPU, m) {
  m.impl("_prepared_product", TORCH_FN(run_prepared<multiply>));
  m.impl("_prepared_rows", TORCH_FN(dense_rows));
  using General = BothForms<run_prepared_general<multiply>>;
  m.impl("_prepared_general", TORCH_FN(General::plain));
  m.impl("_prepared_general_into", TORCH_FN(General::into));
  m.impl("_vote", TORCH_FN(vote));
}

}  // namespace on_cpu
}  // namespace spmm::ops
