// Divides the scratch, and strings the kernels of a product together.
#include <algorithm>
#include <random>

#include "kernels/spgemm/job.cuh"

namespace spmm::spgemm {
namespace {

// Points the job into the scratch at `base`, and gives that scratch's size.
int64_t divide_scratch(Job& job, uintptr_t base) {
  int64_t used = 0;
  const auto take = [&]<typename T>(T*& array, int64_t count) {
    array = reinterpret_cast<T*>(base + used);
    used += round_up(count * static_cast<int64_t>(sizeof(T)), alignof(State));
  };
  const Problem& p = job.p;
  job.most_filled = static_cast<uint32_t>(std::min(p.a.rows, p.a.nnz));
  take(job.state, 1);
  take(job.pieces, kCommonPieces + p.a.nnz / kLongEntries * kMaxRowPieces);
  take(job.notes, job.most_filled);
  take(job.lists, int64_t{kLevels / 2} * job.most_filled);
  if (!p.has_pattern()) {
    take(job.offsets, p.a.rows);
    take(job.section_offsets, ceil_div(p.a.rows, kSectionRows));
  }
  if (p.b.col.is_int64) take(job.narrowed, p.b.nnz);
  job.b_columns = p.b.col.is_int64 ? job.narrowed : static_cast<const uint32_t*>(p.b.col.data);
  return used;
}

Job job_of(const Call& call) {
  Job job{.p = call.problem, .limits = call.limits};
  divide_scratch(job, reinterpret_cast<uintptr_t>(call.scratch));
  return job;
}

void clear_state(const Job& job, cudaStream_t stream) {
  check_cuda(cudaMemsetAsync(job.state, 0, sizeof(State), stream), "clearing spgemm's counters");
}

// No matrix can be built to collide in a hash that changes from call to call.
uint32_t fresh_seed() {
  thread_local std::minstd_rand random{std::random_device{}()};
  return static_cast<uint32_t>(random());
}

}  // namespace

int64_t scratch_bytes(const Problem& problem) {
  Job job{.p = problem};
  return divide_scratch(job, 0);
}

void count(const Call& call, int64_t most_entries, Report* report) {
  Job job = job_of(call);
  job.most_entries = most_entries;
  job.seed = fresh_seed();
  clear_state(job, call.stream);
  launch_survey(job, OnFault::kNote, nullptr, call.gpu, call.stream);
  launch_weigh(job, call.stream);
  launch_count(job, call.gpu, call.stream);
  launch_offsets(job, report, call.stream);
}

void fill(const Call& call, const Result& result, bool ordered) {
  Job job = job_of(call);
  job.result = result;
  job.ordered = ordered;
  launch_fill(job, call.gpu, call.stream);
}

void fill_pattern(const Call& call, void* values) {
  Job job = job_of(call);
  job.result.values = values;
  job.ordered = true;
  clear_state(job, call.stream);
  launch_survey(job, OnFault::kAssert, nullptr, call.gpu, call.stream);
  if (job.p.a.rows == 0) return;
  launch_weigh(job, call.stream);
  launch_fill_pattern(job, call.gpu, call.stream);
}

void survey(const Problem& problem, const Gpu& gpu, void* scratch, Report* report,
            cudaStream_t stream) {
  const Job job{.p = problem, .state = static_cast<State*>(scratch)};
  clear_state(job, stream);
  launch_survey(job, report ? OnFault::kNote : OnFault::kAssert, report, gpu, stream);
}

}  // namespace spmm::spgemm
