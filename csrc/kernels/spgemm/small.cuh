// Rows of few products, which are sorted in registers: by one lane each, or by a warp. A sort key
// is the column above the product's number, so equal columns stay in order.
#pragma once

#include "kernels/spgemm/walk.cuh"

namespace spmm::spgemm {

// Sorts the keys of kLanes lanes by a bitonic network. Lane i ends with the keys from i * kEach on.
template <int kLanes, int kEach>
__device__ inline void sort_keys(uint32_t (&keys)[kEach]) {
#pragma unroll
  for (int size = 2; size <= kLanes * kEach; size *= 2) {
#pragma unroll
    for (int stride = size / 2; stride > 0; stride /= 2) {
      const int flip = stride == size / 2 ? size - 1 : stride;
      uint32_t other[kEach];
#pragma unroll
      for (int j = 0; j < kEach; ++j) {
        other[j] = keys[j ^ (flip % kEach)];
        if (stride >= kEach) other[j] = __shfl_xor_sync(kAllLanes, other[j], flip / kEach);
      }
#pragma unroll
      for (int j = 0; j < kEach; ++j) {
        const bool upper = stride < kEach ? j & stride : lane_index() & (stride / kEach);
        keys[j] = upper ? max(keys[j], other[j]) : min(keys[j], other[j]);
      }
    }
  }
}

// The products of a lane's own row. T is the element type, or void where no values are wanted.
template <typename T>
struct LaneRow {
  static constexpr int kNumberBits = 4;
  static_assert(kLaneItems == 1 << kNumberBits);

  uint32_t keys[kLaneItems];  // kNone after the last; all lanes must construct this together
  Accumulator<T>* values;

  __device__ LaneRow(const Job& job, const Team& warp, const Task& task, bool active) {
    const Problem& p = job.p;
    uint32_t* positions = reinterpret_cast<uint32_t*>(warp.table()) + lane_index();
    values =
        reinterpret_cast<Accumulator<T>*>(warp.table() + 4 * kWarp * job.limits.lane_products) +
        lane_index();
    // Several entries are loaded at a time, as each needs a chain of two loads.
    uint32_t count = 0;
    const int entries = active ? static_cast<int>(task.size.entries) : 0;
#pragma unroll 1
    for (int first = 0; first < entries; first += kItems) {
      Source<T> sources[kItems];
#pragma unroll
      for (int u = 0; u < kItems; ++u) {
        sources[u] = Source<T>::of_entry(p, task.first_entry + min(first + u, entries - 1));
      }
#pragma unroll
      for (int u = 0; u < kItems; ++u) {
        if (first + u >= entries) break;
#pragma unroll 1
        for (uint32_t at = sources[u].begin; at < sources[u].end; ++at, ++count) {
          positions[count * kWarp] = at;
          if constexpr (!std::is_void_v<T>) values[count * kWarp] = sources[u].weight;
        }
      }
    }
    __syncwarp();
    const Window window{task.first_column, task.size.span};
#pragma unroll
    for (int half = 0; half < kLaneItems; half += kLaneItems / 2) {
      Accumulator<T> value[kLaneItems / 2];
#pragma unroll
      for (int j = half; j < half + kLaneItems / 2; ++j) {
        const uint32_t at = j < count ? positions[j * kWarp] : 0;
        keys[j] = __ldg(job.b_columns + at) | (j < count ? 0 : kNone);
        value[j - half] = value_of_b<T>(job, at);
      }
#pragma unroll
      for (int j = half; j < half + kLaneItems / 2; ++j) {
        const uint32_t key = window.key(keys[j]);
        keys[j] = key == kNone ? kNone : key << kNumberBits | j;
        if constexpr (!std::is_void_v<T>) {
          if (j < count) values[j * kWarp] = times(values[j * kWarp], value[j - half]);
        }
      }
    }
  }

  __device__ uint32_t key(int j) const { return keys[j] >> kNumberBits; }

  __device__ Accumulator<T> value(int j) const { return values[keys[j] % kLaneItems * kWarp]; }

  // Whether product j is the last of its column. The keys must have been sorted.
  __device__ bool ends_run(int j) const {
    return keys[j] != kNone && (j == kLaneItems - 1 || key((j + 1) % kLaneItems) != key(j));
  }
};

// Calls `body` with the keys and values of the products that one warp has staged: lane i has those
// numbered i, i + 32, and so on.
template <typename T, typename Body>
__device__ void with_products(const Job& job, const Task& task, const Staged<T>& staged,
                              Body&& body) {
  const auto fetch = [&]<int kEach>(std::integral_constant<int, kEach>) {
    uint32_t keys[kEach];
    Accumulator<T> values[kEach];
    uint32_t passed = 0;
#pragma unroll
    for (int j = 0; j < kEach; ++j) {
      const uint32_t starts = warp_or(shift_left(1, staged.own_end - j * kWarp));
      const uint32_t source = passed + __popc(starts & lanes_up_to());
      staged.template fetch<T>(job, j * kWarp + lane_index(), source, keys[j], values[j]);
      passed += __popc(starts);
    }
#pragma unroll
    for (int j = 0; j < kEach; ++j)
      keys[j] = Window{task.first_column, task.size.span}.key(keys[j]);
    body(keys, values);
  };
  static_assert(kMaxSortItems == 8 * kWarp);
  if (staged.products <= kWarp) return fetch(std::integral_constant<int, 1>{});
  if (staged.products <= 2 * kWarp) return fetch(std::integral_constant<int, 2>{});
  if (staged.products <= 4 * kWarp) return fetch(std::integral_constant<int, 4>{});
  return fetch(std::integral_constant<int, 8>{});
}

// The products of a warp's row, sorted, in shared memory.
template <typename T>
class SortedRow {
 public:
  using Scalar = Accumulator<T>;

  __device__ SortedRow(const Job& job, const Team& warp, const Task& task, const Staged<T>& staged)
      : keys_(reinterpret_cast<uint32_t*>(warp.table())) {
    with_products(job, task, staged,
                  [&]<int kEach>(uint32_t(&keys)[kEach], Scalar(&values)[kEach]) {
                    items_ = kEach * kWarp;
                    number_bits_ = __ffs(kEach * kWarp) - 1;
                    values_ = reinterpret_cast<Scalar*>(keys_ + items_);
                    Pack<uint32_t, kEach> own;
#pragma unroll
                    for (int j = 0; j < kEach; ++j) {
                      const uint32_t number = j * kWarp + lane_index();
                      own.at[j] = keys[j] << number_bits_ | number;
                      values_[number] = values[j];
                    }
                    sort_keys<kWarp>(own.at);
                    reinterpret_cast<Pack<uint32_t, kEach>*>(keys_)[lane_index()] = own;
                  });
    __syncwarp();
  }

  __device__ Scalar value(uint32_t place) const { return values_[keys_[place] & (items_ - 1)]; }

  // The key at a place among the sorted products. Past the last, it is larger than any real one.
  __device__ uint32_t key(uint32_t place) const {
    return (place < items_ ? keys_[place] : kNone) >> number_bits_;
  }

  // The first place whose key is at least `wanted`.
  __device__ uint32_t find(uint32_t wanted) const {
    uint32_t place = 0;
    for (uint32_t step = items_; step > 0; step /= 2) {
      if (key(place + step - 1) < wanted) place += step;
    }
    return place;
  }

  // Adds the products from `place` on, for as long as their key is at most `wanted`.
  __device__ Scalar add_from(uint32_t place, uint32_t wanted, Scalar sum) const {
    const uint32_t past = (wanted + 1) << number_bits_;
#pragma unroll 1
    for (const uint32_t* at = keys_ + place; at < keys_ + items_ && *at < past; ++at) {
      sum += values_[*at & (items_ - 1)];
    }
    return sum;
  }

 private:
  uint32_t items_;
  int number_bits_;
  uint32_t* keys_;
  Scalar* values_;
};

}  // namespace spmm::spgemm
