// The loop that every phase of a product runs: one block on each multiprocessor takes rows from
// queues, the heaviest first. Its team halves whenever a queue is empty, down to single warps,
// which end with the rows that were too small to be listed. So one launch serves every kind of row,
// the host need not know how many there are, and light rows fill the wait for heavy ones.
//
// A phase supplies `by_team`, `by_sort`, `by_lane`, and `at_row`, which a lane calls for every row.
#pragma once

#include "kernels/common/gpu.h"
#include "kernels/spgemm/walk.cuh"

namespace spmm::spgemm {

// How many rows a warp takes from a queue at a time: so many that it comes back about four times
// (an estimate).
__device__ inline uint32_t rows_per_ticket(uint32_t rows, uint32_t most) {
  return max(1u, min(most, rows / (4 * kBlockWarps * gridDim.x)));
}

template <Phase kPhase>
__device__ Task piece_task(const Job& job, uint32_t index) {
  const Piece& piece = job.pieces[index];
  Task task = job.task<kPhase>(piece.row);
  task.first_column = piece.first_column;
  task.size.span = piece.span;
  task.size.outputs = kPhase == Phase::kCount ? min(task.size.products, piece.span) : piece.outputs;
  if constexpr (kPhase == Phase::kFill) {
    const auto of_sibling = [&](uint32_t i) {
      return i < piece.siblings_before ? job.pieces[index - 1 - i].outputs : 0;
    };
    static_assert(kMaxRowPieces <= 2 * kWarp);
    task.first_output += warp_sum(of_sibling(lane_index()) + of_sibling(lane_index() + kWarp));
  }
  return task;
}

template <typename Work>
__device__ void run_listed(const Job& job, const Facts& facts) {
  Queues& queues = job.queues(Work::kPhase);
  // Lane i holds the length of queue i.
  const uint32_t lengths = lane_index() < kLevels ? queues.listed[lane_index()] : job.state->pieces;
#pragma unroll 1
  for (int queue = Queues::kPieces; queue >= 0; --queue) {
    const uint32_t length = __shfl_sync(kAllLanes, lengths, queue);
    if (length == 0) continue;
    const bool of_pieces = queue == Queues::kPieces;
    const Team team(min(queue, kLevels - 1), Work::kValueBytes, job.limits);
    const uint32_t step = queue == 0 ? rows_per_ticket(length, 4) : 1;
    uint32_t next = 0;
    uint32_t held = 0;
    for (;; ++next, --held) {
      if (held == 0) {
        next = team.take(queues.taken[queue], step);
        held = step;
      }
      if (next >= length) break;
      const Task task = of_pieces ? piece_task<Work::kPhase>(job, next)
                                  : job.task<Work::kPhase>(job.listed(queue, next));
      Work::by_team(job, facts, team, task, of_pieces ? &job.pieces[next] : nullptr);
    }
  }
}

// The warp sorts the rows of the lanes in `left`, one after another. Each row's sources load while
// the row before it is sorted.
template <typename Work>
__device__ void run_sorted(const Job& job, const Team& warp, const Task& own, uint32_t left) {
  using Source = spgemm::Source<typename Work::Element>;
  const auto of_first = [&](auto value) { return __shfl_sync(kAllLanes, value, __ffs(left) - 1); };
  const auto first_source = [&] {
    const int64_t entry = of_first(own.first_entry) + lane_index();
    return lane_index() < of_first(own.size.entries) ? Source::of_entry(job.p, entry) : Source{};
  };
  Source next = left == 0 ? Source{} : first_source();
  while (left != 0) {
    const Task task{
        .size = {.span = of_first(own.size.span), .outputs = of_first(own.size.outputs)},
        .row = of_first(own.row),
        .first_column = of_first(own.first_column),
        .first_output = of_first(own.first_output)};
    Staged<typename Work::Element> staged;
    staged.assign(warp, next);
    left &= left - 1;
    if (left != 0) next = first_source();
    Work::by_sort(job, warp, task, staged);
  }
}

template <typename Work>
__device__ void run_unlisted(const Job& job, const Facts& facts) {
  const Team warp(0, Work::kValueBytes, job.limits);
  const auto rows = static_cast<uint32_t>(job.p.a.rows);
  const uint32_t step = rows_per_ticket(rows, kWarp) * (job.limits.lane_products > 0 ? 2 : 1);
  const uint32_t group = min(step, kWarp);
  for (;;) {
    const uint32_t first = warp.take(job.queues(Work::kPhase).taken[Queues::kGroups], group);
    if (first >= rows) break;
    const bool exists = lane_index() < group && lane_index() < rows - first;
    const Task own = exists ? job.task<Work::kPhase>(first + lane_index()) : Task{};
    Worker worker = choose_worker(own.size, job.limits);
    Work::at_row(job, facts, own, exists, worker);
    if (__any_sync(kAllLanes, worker == Worker::kLane)) {
      Work::by_lane(job, warp, own, worker == Worker::kLane);
    }
    run_sorted<Work>(job, warp, own, __ballot_sync(kAllLanes, worker == Worker::kSort));
  }
}

template <typename Work>
__global__ __launch_bounds__(kBlockThreads, 1) void rows_kernel(const __grid_constant__ Job job) {
  await_previous_kernel();
  if (job.is_stopped()) return;
  const Facts facts(*job.state);
  run_listed<Work>(job, facts);
  run_unlisted<Work>(job, facts);
}

template <typename Work>
void launch_rows(const char* name, const Job& job, const Gpu& gpu, cudaStream_t stream) {
  reserve_shared(rows_kernel<Work>, gpu.shared_bytes);
  const LaunchShape shape{dim3(gpu.multiprocessors), kBlockThreads,
                          kBlockWarps * job.limits.warp_bytes};
  launch(name, rows_kernel<Work>, shape, stream, job);
}

}  // namespace spmm::spgemm
