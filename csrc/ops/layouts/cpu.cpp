// The CPU side of the conversions.
#include <ATen/Parallel.h>

#include "ops/layouts/call.h"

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
          TORCH_CHECK(fault == nullptr, kLayouts, ": ", fault);
        }
      });
    }
  }
};

}  // namespace

TORCH_LIBRARY_IMPL(spmm, CPU, m) {
  register_jobs<Runner>(m);
  m.impl("_bsr_product", TORCH_FN(multiply_blocks_as_csr));
}

}  // namespace spmm::ops::on_cpu
