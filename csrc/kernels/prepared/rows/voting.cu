// A thread votes for a row; see voting.h. Bound by the gather of the columns' offers from L2.
#include "kernels/common/launch.cuh"
#include "kernels/prepared/launch.h"
#include "kernels/prepared/rows/voting.h"

namespace spmm::prepared {
namespace {

constexpr int kThreads = 128;

__global__ void __launch_bounds__(kThreads) voting_kernel(const Voting voting) {
  await_previous_kernel();
  admit_next_kernel();
  const int row = blockIdx.x * kThreads + threadIdx.x;
  if (row >= voting.rows) return;
  voting.vote(row, [](int64_t* kept, int64_t offer) {
    if (__ldcg(kept) < offer) atomicMax(reinterpret_cast<long long*>(kept), offer);
  });
}

}  // namespace

void launch_voting(const Voting& voting, const Launch& on) {
  launch("voting on labels", voting_kernel, {dim3(ceil_div(voting.rows, kThreads)), kThreads},
         on.stream, voting);
}

}  // namespace spmm::prepared
