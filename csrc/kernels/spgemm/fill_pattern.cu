// Writes the values of a product at the entries of a given pattern, which may be unsorted, repeat
// columns, and hold more or fewer than the product has. Tables are built from the pattern's
// columns, so the products are read once; those that miss are dropped. rows.cuh deals the rows to
// lanes, warps and teams. Like fill.cu, it works in shared memory; it needs the notes and lists of
// weigh.cu.
#include "kernels/spgemm/accumulate.cuh"
#include "kernels/spgemm/rows.cuh"
#include "kernels/spgemm/small.cuh"

namespace spmm::spgemm {
namespace {

template <typename T>
struct FillPattern {
  using Element = T;
  using Scalar = Accumulator<T>;
  static constexpr Phase kPhase = Phase::kPattern;
  static constexpr int kValueBytes = sizeof(Scalar);

  __device__ static void by_team(const Job& job, const Facts& facts, const Team& team,
                                 const Task& task, const Piece* piece) {
    with_sum_type<T>(facts, task.size, [&]<typename Slot>(Type<Slot>) {
      in_windows<Slot>(job, facts, team, task, piece);
    });
  }

  template <typename Slot>
  __device__ static void in_windows(const Job& job, const Facts& facts, const Team& team,
                                    const Task& task, const Piece* piece) {
    const Plan plan = plan_table(task.size, facts.b_order, team.level(), kValueBytes, job.limits);
    Products<T> products(job, team, task, facts);
    Windows windows(task, plan);
    Window& window = windows.window;
    uint32_t count = 0;
    do {
      const bool partial = piece || !windows.covers_task();
      const Wanted wanted(job, team, task.row, window, partial && facts.pattern_is_sorted);
      Trie trie(team, plan);
      count = window.width;
      if (plan.table == Table::kTrie) {
        count = trie.build<true>(window, [&](auto&& take) {
          wanted.for_each(window, [&](const auto& key, int64_t) { take(key); });
        });
        if (count == 0) continue;
      }
      auto* sums = reinterpret_cast<Scalar*>(trie.end());
      products.open(partial && facts.b_order != Order::kUnsorted);
      accumulate<Slot, true, true>(team, facts, products, window, trie, count);
      wanted.for_each(window, [&](const uint32_t(&key)[kItems], int64_t first) {
        uint32_t slot[kItems];
        trie.rank<false>(key, slot);
#pragma unroll
        for (int u = 0; u < kItems; ++u) {
          if (slot[u] == kNone) continue;
          store_streaming(job.values_at<T>(first) + u * kWarp,
                          narrow<T>(sums[slot[u]] + Scalar{0}));
        }
      });
    } while (windows.advance(count));
  }

  __device__ static uint32_t key_at(const Job& job, const Task& task, uint32_t i) {
    return low_word(job.p.pattern.col, task.first_output + i) - task.first_column;
  }

  __device__ static void by_sort(const Job& job, const Team& warp, const Task& task,
                                 const Staged<T>& staged) {
    const SortedRow<T> row(job, warp, task, staged);
#pragma unroll 1
    for (uint32_t i = lane_index(); i < task.size.outputs; i += kWarp) {
      const uint32_t key = key_at(job, task, i);
      *job.values_at<T>(task.first_output + i) = narrow<T>(row.add_from(row.find(key), key, 0));
    }
  }

  __device__ static void by_lane(const Job& job, const Team& warp, const Task& task, bool active) {
    const LaneRow<T> row(job, warp, task, active);
    for (uint32_t i = 0; active && i < task.size.outputs; ++i) {
      const uint32_t key = key_at(job, task, i);
      Scalar sum = 0;
#pragma unroll
      for (int j = 0; j < kLaneItems; ++j) {
        if (row.key(j) == key) sum += row.values[j * kWarp];
      }
      *job.values_at<T>(task.first_output + i) = narrow<T>(sum);
    }
  }

  // Writes zeros at the pattern's entries in rows without products.
  __device__ static void at_row(const Job& job, const Facts&, const Task& task, bool,
                                Worker& worker) {
    for (uint32_t left =
             __ballot_sync(kAllLanes, worker == Worker::kNone && task.size.outputs != 0);
         left != 0; left &= left - 1) {
      const int64_t row = __shfl_sync(kAllLanes, task.row, __ffs(left) - 1);
      const int64_t end = index_at(job.p.pattern.crow, row + 1);
      for (int64_t i = index_at(job.p.pattern.crow, row) + lane_index(); i < end; i += kWarp) {
        *job.values_at<T>(i) = narrow<T>(0);
      }
    }
  }
};

}  // namespace

void launch_fill_pattern(const Job& job, const Gpu& gpu, cudaStream_t stream) {
  dispatch_dtype(job.p.dtype, [&]<typename T>(Type<T>) {
    launch_rows<FillPattern<T>>("spgemm_values", job, gpu, stream);
  });
}

}  // namespace spmm::spgemm
