// Counts the distinct columns of each row of a product: in registers, in a hash table or in a
// bitmap, as choice.h says; rows.cuh deals the rows to lanes, warps and teams. Bound by instruction
// issue and by shared-memory atomics. Needs the notes and lists of weigh.cu.
#include "kernels/spgemm/rows.cuh"
#include "kernels/spgemm/small.cuh"
#include "kernels/spgemm/trie.cuh"

namespace spmm::spgemm {
namespace {

// A set of keys in shared memory, by open addressing with linear probes. It must have more slots
// than keys.
class HashSet {
 public:
  __device__ HashSet(const Team& team, uint32_t slots, uint32_t seed)
      : table_(reinterpret_cast<uint32_t*>(team.table())), slots_(slots), seed_(seed) {
    team.fill(table_, slots, kNone);
    team.sync();
  }

  // Gives how many of this lane's keys were new.
  template <int N>
  __device__ uint32_t insert(const uint32_t (&keys)[N]) const {
    uint32_t slot[N];
    uint32_t found[N];
#pragma unroll
    for (int u = 0; u < N; ++u) {
      const uint32_t mixed = (keys[u] ^ seed_) * 0x9e3779b1u;
      slot[u] = __umulhi((mixed ^ mixed >> 15) * 0x2c1b3c6du, slots_);
      found[u] = keys[u] == kNone ? kNone : atomicCAS(table_ + slot[u], kNone, keys[u]);
    }
    uint32_t added = 0;
#pragma unroll
    for (int u = 0; u < N; ++u) {
      while (found[u] != kNone && found[u] != keys[u]) {
        slot[u] = slot[u] + 1 == slots_ ? 0 : slot[u] + 1;
        found[u] = atomicCAS(table_ + slot[u], kNone, keys[u]);
      }
      added += found[u] != keys[u];
    }
    __syncwarp();
    return added;
  }

 private:
  uint32_t* table_;
  uint32_t slots_;
  uint32_t seed_;
};

struct Count {
  using Element = void;
  static constexpr Phase kPhase = Phase::kCount;
  static constexpr int kValueBytes = 0;

  __device__ static void by_team(const Job& job, const Facts& facts, const Team& team,
                                 const Task& task, Piece* piece) {
    const Plan plan = plan_table(task.size, facts.b_order, team.level(), 0, job.limits);
    Products<void> products(job, team, task, facts);
    Windows windows(task, plan);
    uint32_t count = 0;
    uint32_t keys = 0;
    do {
      products.open(facts.b_order != Order::kUnsorted && (piece || !windows.covers_task()));
      if (plan.table == Table::kHash) {
        const HashSet set(team, plan.capacity, job.seed);
        uint32_t added = 0;
        products.for_each_key(windows.window, [&](const auto& key) { added += set.insert(key); });
        keys = team.share(warp_sum(added)).total;
      } else {
        keys = Trie(team, plan).build<false>(windows.window, [&](auto&& take) {
          products.for_each_key(windows.window, take);
        });
      }
      count += keys;
    } while (windows.advance(keys));
    if (team.rank() != 0) return;
    if (piece) {
      piece->outputs = count;
      atomicAdd(reinterpret_cast<unsigned long long*>(job.offsets + task.row), count);
    } else {
      job.offsets[task.row] = count;
    }
  }

  // Counting needs no order, and hashing is cheaper than sorting.
  __device__ static void by_sort(const Job& job, const Team& warp, const Task& task,
                                 const Staged<void>& staged) {
    uint32_t added = 0;
    const uint32_t slots = hash_slots(staged.products, table_bytes(0, 0, job.limits));
    with_products(job, task, staged, [&](const auto& keys, const auto& /*values*/) {
      added = HashSet(warp, slots, job.seed).insert(keys);
    });
    added = warp_sum(added);
    if (lane_index() == 0) job.offsets[task.row] = added;
  }

  __device__ static void by_lane(const Job& job, const Team& warp, const Task& task, bool active) {
    LaneRow<void> row(job, warp, task, active);
    sort_keys<1>(row.keys);
    uint32_t count = 0;
#pragma unroll
    for (int j = 0; j < kLaneItems; ++j) count += row.ends_run(j);
    if (active) job.offsets[task.row] = count;
  }

  __device__ static void at_row(const Job&, const Facts& facts, const Task& task, bool,
                                Worker& worker) {
    if (Job::count_is_known(task.size, facts.b_order)) worker = Worker::kNone;
  }
};

}  // namespace

void launch_count(const Job& job, const Gpu& gpu, cudaStream_t stream) {
  launch_rows<Count>("spgemm's count", job, gpu, stream);
}

}  // namespace spmm::spgemm
