// Adds a team's products into slots in shared memory: atomically, or in a fixed order.
#pragma once

#include "kernels/spgemm/trie.cuh"

namespace spmm::spgemm {

// An unused slot holds -0. No sum that starts from -0 and takes in anything else comes back to it,
// so a dense accumulator needs no other record of which slots were used.
template <typename Scalar>
__device__ inline Scalar unused_slot() {
  return -Scalar{0};
}

template <typename Scalar>
__device__ inline bool is_used(Scalar slot) {
  using Bits = std::conditional_t<sizeof(Scalar) == 8, uint64_t, uint32_t>;
  return same_bits<Bits>(slot) != same_bits<Bits>(unused_slot<Scalar>());
}

// Adds up, as a tree, the lanes that have the same slot. The first of them keeps it.
template <typename Scalar>
__device__ inline void merge_lanes(uint32_t& slot, Scalar& value) {
  const uint32_t alike = __match_any_sync(kAllLanes, slot);
  int place = __popc(alike & lanes_below());
  uint32_t later = slot == kNone ? 0 : alike & ~lanes_up_to();
  if (place != 0) slot = kNone;
  for (; __any_sync(kAllLanes, later != 0); place /= 2) {
    const Scalar next = __shfl_sync(kAllLanes, value, __ffs(later) - 1);
    if (later != 0) value += next;
    later &= ~__ballot_sync(kAllLanes, place % 2 == 1);
  }
}

// The products that a team holds at one time are added in turns, within which no slot occurs twice.
// If b repeats no column, each of its rows is a turn. Otherwise, or where those rows are short (8
// or more for each warp, an estimate), each warp has a turn, and orders its own lanes.
template <typename T, typename Scalar, typename Slot>
__device__ void add_in_order(const Team& team, const Facts& facts, const Staged<T>& staged,
                             const Batch<Scalar>& batch, const uint32_t (&slot)[kItems], Slot* sums,
                             uint32_t& last_turn) {
  const uint32_t first = batch.first - team.warp() * kBatch;
  const uint32_t count = min(team.threads() * kItems, staged.products - first);
  const uint32_t own_first = __shfl_sync(kAllLanes, batch.source[0], 0);
  const uint32_t own_last = __shfl_sync(kAllLanes, batch.source[kItems - 1], kWarp - 1);
  uint32_t turn = team.level() == 0 ? own_first : first == 0 ? 0 : last_turn;
  last_turn = team.level() == 0 ? own_last : staged.source_of(first + count - 1, turn);
  if (facts.b_order == Order::kCanonical && last_turn - turn < 8 * team.warps()) {
    uint32_t due[kItems];
#pragma unroll
    for (int u = 0; u < kItems; ++u) due[u] = slot[u] == kNone ? kNone : batch.source[u];
      // Warps with nothing due go round the same loop: all must meet at one barrier instruction.
#pragma unroll 1
    for (; turn <= last_turn; ++turn) {
      if (own_first <= turn && turn <= own_last) {
        Slot sum[kItems];
#pragma unroll
        for (int u = 0; u < kItems; ++u) sum[u] = due[u] == turn ? sums[slot[u]] : 0;
#pragma unroll
        for (int u = 0; u < kItems; ++u) {
          if (due[u] == turn) sums[slot[u]] = sum[u] + batch.value[u];
        }
      }
      team.sync();
    }
    return;
  }
  int earlier[kItems];  // lanes with the same slot
#pragma unroll
  for (int u = 0; u < kItems; ++u) {
    const uint32_t alike = __match_any_sync(kAllLanes, slot[u]);
    earlier[u] = slot[u] == kNone ? -1 : __popc(alike & lanes_below());
  }
#pragma unroll 1
  for (int turn = 0; turn * kBatch < count; ++turn) {
    if (turn == team.warp()) {
#pragma unroll
      for (int u = 0; u < kItems; ++u) {
#pragma unroll 1
        for (int round = 0; __any_sync(kAllLanes, earlier[u] >= round); ++round) {
          if (earlier[u] == round) sums[slot[u]] += batch.value[u];
          __syncwarp();
        }
      }
    }
    team.sync();
  }
}

// Takes the sum out of its slot and puts the new one in, and starts over with whatever another
// thread left there meanwhile. atomicAdd would also start over for every bank conflict.
template <typename Scalar>
__device__ inline void add_atomically(Scalar* slot, Scalar value) {
  using Bits = std::conditional_t<sizeof(Scalar) == 8, unsigned long long, uint32_t>;
  const auto exchange = [slot](Scalar given) {
    return same_bits<Scalar>(atomicExch(reinterpret_cast<Bits*>(slot), same_bits<Bits>(given)));
  };
  do {
    value = exchange(exchange(unused_slot<Scalar>()) + value);
  } while (is_used(value));
}

// Calls `body` with the type in which a row is added.
template <typename T, typename Body>
__device__ void with_sum_type(const Facts& facts, const Row& size, Body&& body) {
  if constexpr (sizeof(T) < sizeof(double)) {
    if (!may_pile_up(size.entries, size.products, facts.b_order)) return body(Type<float>{});
  }
  body(Type<double>{});
}

// A rounded sum goes over one that was read in the same turn, or an earlier one. Ends with a sync.
__device__ inline void round_in_place(const Team& team, double* sums, uint32_t count) {
#pragma unroll 1
  for (uint32_t first = 0; first < count; first += team.threads()) {
    const uint32_t i = first + team.rank();
    const float sum = i < count ? static_cast<float>(sums[i]) : 0;
    team.sync();
    if (i < count) reinterpret_cast<float*>(sums)[i] = sum;
  }
  team.sync();
}

// Adds a window's products as Slot, and leaves `slots` accumulators after the trie. A key's slot is
// its rank in the trie, which at a depth of 0 is the key. Ends with a sync.
template <typename Slot, bool kOrdered, bool kMayMiss, typename T>
__device__ void accumulate(const Team& team, const Facts& facts, Products<T>& products,
                           const Window& window, const Trie& trie, uint32_t slots) {
  using Scalar = Accumulator<T>;
  auto* sums = reinterpret_cast<Slot*>(trie.end());
  team.fill(sums, in_fours(slots), unused_slot<Slot>());
  team.sync();

  // Lanes that would queue at a slot first add up among themselves, where the order is free.
  const bool merges =
      (sizeof(Slot) == 8 && products.row_is_long()) || (!kOrdered && slots <= kWarp);
  uint32_t last_turn = 0;
  products.template for_each<true, kOrdered>(window, [&](Batch<Scalar>& batch) {
    uint32_t slot[kItems];
    trie.rank<kMayMiss>(batch.key, slot);
#pragma unroll
    for (int u = 0; u < kItems; ++u) batch.value[u] += Scalar{0};  // -0 becomes +0
    if (merges && __any_sync(kAllLanes, batch.source[kItems - 1] - batch.source[0] > 8)) {
#pragma unroll
      for (int u = 0; u < kItems; ++u) merge_lanes(slot[u], batch.value[u]);
    }
    if constexpr (kOrdered) {
      add_in_order(team, facts, products.staged(), batch, slot, sums, last_turn);
    } else {
#pragma unroll
      for (int u = 0; u < kItems; ++u) {
        if (slot[u] != kNone) add_atomically<Slot>(sums + slot[u], batch.value[u]);
      }
      __syncwarp();
    }
  });
  if constexpr (sizeof(Slot) > sizeof(Scalar)) round_in_place(team, sums, in_fours(slots));
}

}  // namespace spmm::spgemm
