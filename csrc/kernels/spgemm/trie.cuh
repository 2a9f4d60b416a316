// A set of keys that gives each its rank, with no hashing and no sorting.
//
// The top is a bitmap over the keys' high bits. Every set bit has a word on the level below, for
// the next five bits, at the place of its rank. The rank of a bit on the last level is its key's.
// Each level takes one pass over the keys, whatever their pattern.
#pragma once

#include "kernels/spgemm/walk.cuh"

namespace spmm::spgemm {

class Trie {
 public:
  // A trie of depth 1 that only counts keys needs no memory for ranks.
  __device__ Trie(const Team& team, const Plan& plan)
      : team_(team),
        bits_(reinterpret_cast<uint32_t*>(team.table())),
        depth_(plan.depth),
        top_(plan.words),
        capacity_(plan.capacity) {}

  // Where the memory after the trie starts.
  __device__ char* end() const { return reinterpret_cast<char*>(bits_ + 2 * start(depth_)); }

  // Takes in the keys that `for_each_key` passes, in batches, to the function that it is given, and
  // counts them. Where they are too many, the window is narrowed to those that fit.
  template <bool kRanks, typename ForEachKey>
  __device__ uint32_t build(Window& window, ForEachKey&& for_each_key) {
    uint32_t nodes = top_words(window.width, depth_);
    used_top_ = nodes;
#pragma unroll 1
    for (int level = 0; level < depth_; ++level) {
      uint32_t* bits = bits_ + start(level);
      team_.fill(bits, in_fours(nodes), 0u);
      team_.sync();
      for_each_key([&](const uint32_t(&key)[kItems]) {
        uint32_t node[kItems];
        descend<false>(key, level, node);
        const int shift = 5 * (depth_ - 1 - level);
#pragma unroll
        for (int u = 0; u < kItems; ++u) {
          if (key[u] != kNone) atomicOr(bits + node[u], 1u << (key[u] >> shift & 31));
        }
      });
      if (!kRanks && level == depth_ - 1) return count_bits(level, nodes).total;
      nodes = rank_bits(level, nodes);
      if (nodes > capacity_) {
        nodes = capacity_;
        window.width = first_key_of(level, capacity_);
      }
    }
    return nodes;
  }

  // Gives each key's rank, and kNone for kNone. With kMayMiss, that is also the rank of a key that
  // is not in the set.
  template <bool kMayMiss>
  __device__ void rank(const uint32_t (&key)[kItems], uint32_t (&ranks)[kItems]) const {
    if (depth_ > 1) return descend<kMayMiss>(key, depth_, ranks);
#pragma unroll
    for (int u = 0; u < kItems; ++u) ranks[u] = key[u];
    if (depth_ == 0) return;
#pragma unroll
    for (int u = 0; u < kItems; ++u) {
      if (key[u] != kNone) ranks[u] = child<kMayMiss>(bits_ + key[u] / 32, top_, key[u]);
    }
  }

  // Writes the keys in order. `spare` has room for as many, and is needed from a depth of 2.
  __device__ void list(uint32_t* keys, uint32_t* spare) const {
    uint32_t nodes = used_top_;
#pragma unroll 1
    for (int level = 0; level < depth_; ++level) {
      const bool into_keys = (depth_ - level) % 2 == 1;
      uint32_t* to = into_keys ? keys : spare;
      const uint32_t* from = into_keys ? spare : keys;
#pragma unroll 1
      for (uint32_t node = team_.rank(); node < nodes; node += team_.threads()) {
        uint32_t word = bits_[start(level) + node];
        if (word == 0) continue;
        const uint32_t high = (level == 0 ? node : from[node]) << 5;
        uint32_t past = ranks(level)[node] + __popc(word);
#pragma unroll 1
        for (; past > capacity_ && word != 0; --past) word ^= 1u << (31 - __clz(word));
#pragma unroll 1
        for (uint32_t* place = to + past; word != 0;) {
          const int bit = 31 - __clz(word);
          *--place = high + bit;
          word ^= 1u << bit;
        }
      }
      nodes = nodes_below(level, nodes);
      team_.sync();
    }
  }

 private:
  __device__ uint32_t start(int level) const {
    return level == 0 ? 0 : top_ + (level - 1) * capacity_;
  }

  // For each word, the set bits in those before it.
  __device__ uint32_t* ranks(int level) const { return bits_ + start(depth_) + start(level); }

  // The rank of a word's bit, given by the low five of `digit`. The word's own rank lies `distance`
  // words after it.
  template <bool kMayMiss>
  __device__ static uint32_t child(const uint32_t* word, uint32_t distance, uint32_t digit) {
    const uint32_t from_bit = *word << (~digit & 31);
    const uint32_t rank = word[distance] + __popc(from_bit) - 1;
    return kMayMiss && static_cast<int>(from_bit) >= 0 ? kNone : rank;
  }

  // Finds each key's node, `levels` levels below the top. With no level to descend, a key of kNone
  // gives any node.
  template <bool kMayMiss>
  __device__ void descend(const uint32_t (&key)[kItems], int levels,
                          uint32_t (&node)[kItems]) const {
#pragma unroll
    for (int u = 0; u < kItems; ++u) node[u] = key[u] >> (5 * depth_);
    if (levels == 0) return;
#pragma unroll
    for (int u = 0; u < kItems; ++u) node[u] = key[u] == kNone ? kNone : node[u];
#pragma unroll 1
    for (int level = 0; level < levels; ++level) {
      const uint32_t* bits = bits_ + start(level);
      const int shift = 5 * (depth_ - 1 - level);
#pragma unroll
      for (int u = 0; u < kItems; ++u) {
        if (node[u] != kNone)
          node[u] = child<kMayMiss>(bits + node[u], start(depth_), key[u] >> shift);
      }
    }
  }

  __device__ static uint32_t popcount(const uint4& words) {
    return __popc(words.x) + __popc(words.y) + __popc(words.z) + __popc(words.w);
  }

  __device__ Share count_bits(int level, uint32_t nodes) const {
    const uint2 own = team_.stretch(in_fours(nodes));
    uint32_t count = 0;
#pragma unroll 2
    for (uint32_t i = own.x + 4 * lane_index(); i < own.y; i += 4 * kWarp) {
      count += popcount(load<uint4>(bits_ + start(level) + i));
    }
    return team_.share(warp_sum(count));
  }

  __device__ uint32_t rank_bits(int level, uint32_t nodes) const {
    const Share share = team_.level() == 0 ? Share{} : count_bits(level, nodes);
    const uint2 own = team_.stretch(in_fours(nodes));
    uint32_t passed = share.before;
#pragma unroll 1
    for (uint32_t first = own.x; first < own.y; first += 4 * kWarp) {
      const uint32_t i = first + 4 * lane_index();
      const uint4 words = i < own.y ? load<uint4>(bits_ + start(level) + i) : uint4{};
      const uint32_t through = passed + warp_scan(popcount(words));
      uint4 before;
      before.w = through - __popc(words.w);
      before.z = before.w - __popc(words.z);
      before.y = before.z - __popc(words.y);
      before.x = before.y - __popc(words.x);
      if (i < own.y) *reinterpret_cast<uint4*>(ranks(level) + i) = before;
      passed = __shfl_sync(kAllLanes, through, kWarp - 1);
    }
    team_.sync();
    return team_.level() == 0 ? passed : share.total;
  }

  __device__ uint32_t nodes_below(int level, uint32_t nodes) const {
    if (nodes == 0) return 0;
    return min(capacity_, ranks(level)[nodes - 1] + __popc(bits_[start(level) + nodes - 1]));
  }

  // The least key that the set bit of some rank on a level stands for.
  __device__ uint32_t first_key_of(int level, uint32_t rank) const {
    uint32_t key = 0;
#pragma unroll 1
    for (; level >= 0; --level) {
      uint32_t past = used_top_;
#pragma unroll 1
      for (int above = 0; above < level; ++above) past = nodes_below(above, past);
      uint32_t node = 0;
      while (past - node > 1) {
        const uint32_t middle = (node + past) / 2;
        (ranks(level)[middle] <= rank ? node : past) = middle;
      }
      uint32_t word = bits_[start(level) + node];
#pragma unroll 1
      for (uint32_t skipped = ranks(level)[node]; skipped < rank; ++skipped) word &= word - 1;
      key |= (__ffs(word) - 1) << (5 * (depth_ - 1 - level));
      rank = node;
    }
    return key | rank << (5 * depth_);
  }

  const Team& team_;
  uint32_t* bits_;
  int depth_;
  uint32_t top_;
  uint32_t capacity_;
  uint32_t used_top_ = 0;
};

// Steps through a task's columns. The windows of a trie follow the density of the keys.
class Windows {
 public:
  __device__ Windows(const Task& task, const Plan& plan)
      : window{task.first_column, min(plan.width, task.size.span)},
        left_(task.size.span),
        capacity_(plan.capacity),
        width_(plan.width),
        widest_(plan.table == Table::kTrie
                    ? min(uint64_t{plan.words} << (5 * plan.depth), uint64_t{kMaxColumns})
                    : plan.width) {}

  Window window;

  __device__ bool covers_task() const { return !started_ && window.width == left_; }

  // Moves on from a window that held so many keys. Gives false after the last window.
  __device__ bool advance(uint32_t keys) {
    started_ = true;
    if (window.width < width_ || keys < capacity_ / 2) width_ = min(2 * window.width, widest_);
    window.first += window.width;
    left_ -= window.width;
    window.width = min(width_, left_);
    return left_ != 0;
  }

 private:
  uint32_t left_;
  uint32_t capacity_;
  uint32_t width_;
  uint32_t widest_;
  bool started_ = false;
};

}  // namespace spmm::spgemm
