// Writes the columns and values of each row of a product, sorted, at the offset that was counted.
// rows.cuh deals the rows to lanes, warps and teams. Bound by instruction issue and shared memory;
// for rows that merge little, by the stores. Needs the offsets and lists of offsets.cu.
#include "kernels/spgemm/accumulate.cuh"
#include "kernels/spgemm/rows.cuh"
#include "kernels/spgemm/small.cuh"

namespace spmm::spgemm {
namespace {

template <typename T, typename Value>
__device__ void write_values(const Job& job, const Team& team, int64_t first, uint32_t count,
                             Value&& value) {
  team.write(job.values_at<T>(first), count, [&](uint32_t i) { return narrow<T>(value(i)); });
}

template <typename Column>
__device__ void write_columns(const Job& job, const Team& team, int64_t first, uint32_t count,
                              Column&& column) {
  job.with_indices(job.result.col, first, [&](auto* to) { team.write(to, count, column); });
}

// Writes the used slots of a dense accumulator, and gives their number.
template <typename T>
__device__ uint32_t write_used(const Job& job, const Team& team, const Window& window,
                               const Accumulator<T>* sums, int64_t first_output) {
  const uint2 own = team.stretch(in_fours(window.width));
  Share share{};
  if (team.level() != 0) {
    uint32_t used = 0;
#pragma unroll 2
    for (uint32_t i = own.x + 4 * lane_index(); i < own.y; i += 4 * kWarp) {
      const auto four = *reinterpret_cast<const Pack<Accumulator<T>, 4>*>(sums + i);
      used += is_used(four.at[0]) + is_used(four.at[1]) + is_used(four.at[2]) + is_used(four.at[3]);
    }
    share = team.share(warp_sum(used));
  }
  uint32_t passed = share.before;
  T* values = job.values_at<T>(first_output);
  job.with_indices(job.result.col, first_output, [&]<typename Index>(Index* columns) {
#pragma unroll 1
    for (uint32_t i = own.x + lane_index(); i - lane_index() < own.y; i += kBatch) {
      Accumulator<T> sum[kItems];
#pragma unroll
      for (int u = 0; u < kItems; ++u) {
        sum[u] = i + u * kWarp < own.y ? sums[i + u * kWarp] : unused_slot<Accumulator<T>>();
      }
#pragma unroll
      for (int u = 0; u < kItems; ++u) {
        const uint32_t used = __ballot_sync(kAllLanes, is_used(sum[u]));
        const uint32_t place = passed + __popc(used & lanes_below());
        if (is_used(sum[u])) {
          store_streaming(columns + place, static_cast<Index>(window.first + i + u * kWarp));
          store_streaming(values + place, narrow<T>(sum[u]));
        }
        passed += __popc(used);
      }
    }
  });
  return team.level() == 0 ? passed : share.total;
}

// Writes a trie's sums, and then its columns, which it lists in the memory that the sums had.
template <typename T>
__device__ void write_ranked(const Job& job, const Team& team, const Window& window,
                             const Trie& trie, uint32_t capacity, uint32_t count,
                             int64_t first_output) {
  auto* sums = reinterpret_cast<Accumulator<T>*>(trie.end());
  write_values<T>(job, team, first_output, count, [&](uint32_t i) { return sums[i]; });
  team.sync();
  auto* keys = reinterpret_cast<uint32_t*>(sums);
  trie.list(keys, reinterpret_cast<uint32_t*>(sums + capacity));
  write_columns(job, team, first_output, count, [&](uint32_t i) { return window.first + keys[i]; });
}

template <typename T, bool kOrdered>
struct Fill {
  using Element = T;
  using Scalar = Accumulator<T>;
  static constexpr Phase kPhase = Phase::kFill;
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
    if (task.size.outputs == 0) return;
    const Plan plan = plan_table(task.size, facts.b_order, team.level(), kValueBytes, job.limits);
    Products<T> products(job, team, task, facts);
    Windows windows(task, plan);
    Window& window = windows.window;
    int64_t first_output = task.first_output;
    uint32_t count = 0;
    do {
      products.open(facts.b_order != Order::kUnsorted && (piece || !windows.covers_task()));
      Trie trie(team, plan);
      count = window.width;
      if (plan.table == Table::kTrie) {
        count = trie.build<true>(window, [&](auto&& take) { products.for_each_key(window, take); });
        if (count == 0) continue;
      }
      accumulate<Slot, kOrdered, false>(team, facts, products, window, trie, count);
      if (plan.table == Table::kTrie) {
        write_ranked<T>(job, team, window, trie, plan.capacity, count, first_output);
      } else {
        count =
            write_used<T>(job, team, window, reinterpret_cast<Scalar*>(trie.end()), first_output);
      }
      first_output += count;
      team.sync();
    } while (windows.advance(count));
  }

  __device__ static void by_sort(const Job& job, const Team& warp, const Task& task,
                                 const Staged<T>& staged) {
    const SortedRow<T> row(job, warp, task, staged);
    T* values = job.values_at<T>(task.first_output);
    job.with_indices(job.result.col, task.first_output, [&]<typename Index>(Index* columns) {
      const bool merges = task.size.outputs != staged.products;
      uint32_t passed = 0;
#pragma unroll 1
      for (uint32_t place = lane_index(); passed < task.size.outputs; place += kWarp) {
        const uint32_t key = row.key(place);
        const bool starts = place < staged.products && (!merges || key != row.key(place - 1));
        const uint32_t starting = __ballot_sync(kAllLanes, starts);
        Scalar sum = Scalar{0} + row.value(place);
        if (merges && starts) sum = row.add_from(place + 1, key, sum);
        __syncwarp();
        const uint32_t own = passed + __popc(starting & lanes_below());
        if (starts) {
          store_streaming(columns + own, static_cast<Index>(task.first_column + key));
          store_streaming(values + own, narrow<T>(sum));
        }
        passed += __popc(starting);
      }
    });
  }

  // The lanes' results go through shared memory, so that adjacent rows are written together.
  __device__ static void by_lane(const Job& job, const Team& warp, const Task& task, bool active) {
    LaneRow<T> row(job, warp, task, active);
    sort_keys<1>(row.keys);
    Scalar products[kLaneItems];
#pragma unroll
    for (int j = 0; j < kLaneItems; ++j) products[j] = row.keys[j] == kNone ? 0 : row.value(j);
    __syncwarp();

    auto* columns = reinterpret_cast<uint32_t*>(warp.table());
    Scalar* sums = row.values - lane_index();
    const uint32_t outputs = active ? task.size.outputs : 0;
    const uint32_t first = warp_scan(outputs) - outputs;
    uint32_t place = first;
    Scalar sum = 0;
#pragma unroll
    for (int j = 0; j < kLaneItems; ++j) {
      sum += products[j];
      if (row.ends_run(j)) {
        columns[place] = task.first_column + row.key(j);
        sums[place++] = sum;
        sum = 0;
      }
    }
    __syncwarp();

    const int64_t shift = task.first_output - first;
    for (uint32_t left = __ballot_sync(kAllLanes, active); left != 0;) {
      const int64_t shared_shift = __shfl_sync(kAllLanes, shift, __ffs(left) - 1);
      const uint32_t adjacent = __ballot_sync(kAllLanes, active && shift == shared_shift);
      const uint32_t begin = __shfl_sync(kAllLanes, first, __ffs(left) - 1);
      const uint32_t count = __shfl_sync(kAllLanes, place, 31 - __clz(adjacent)) - begin;
      write_columns(job, warp, shared_shift + begin, count,
                    [&](uint32_t i) { return columns[begin + i]; });
      write_values<T>(job, warp, shared_shift + begin, count,
                      [&](uint32_t i) { return sums[begin + i]; });
      left &= ~adjacent;
    }
  }

  __device__ static void at_row(const Job& job, const Facts&, const Task& task, bool exists,
                                Worker&) {
    if (!exists) return;
    job.with_indices(job.result.crow, task.row, [&]<typename Index>(Index* pointer) {
      if (task.row == 0) pointer[0] = 0;
      pointer[1] = static_cast<Index>(task.first_output + task.size.outputs);
    });
  }
};

}  // namespace

void launch_fill(const Job& job, const Gpu& gpu, cudaStream_t stream) {
  dispatch_dtype(job.p.dtype, [&]<typename T>(Type<T>) {
    if (job.ordered) return launch_rows<Fill<T, true>>("spgemm's values", job, gpu, stream);
    launch_rows<Fill<T, false>>("spgemm's values", job, gpu, stream);
  });
}

}  // namespace spmm::spgemm
