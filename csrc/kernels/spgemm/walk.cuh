// How a team goes through the partial products of a row, or the entries of the pattern.
//
// The rows of b that a's entries refer to are laid end to end, and each warp takes 128 adjacent
// products at a time. Loads are thus coalesced and lanes busy, however uneven those rows are.
#pragma once

#include "kernels/spgemm/team.cuh"

namespace spmm::spgemm {

constexpr int kItems = 4;  // products that a lane takes at a time; an estimate
constexpr int kBatch = kItems * kWarp;
constexpr uint32_t kNone = UINT32_MAX;

// A range of columns. A key is a column counted from the window's first.
struct Window {
  uint32_t first;
  uint32_t width;

  __device__ uint32_t key(uint32_t column) const {
    return column - first < width ? column - first : kNone;
  }

  // Cuts a sorted stretch of columns down to those inside.
  template <typename Position>
  __device__ void narrow(const Indices& col, Position& begin, Position& end) const {
    begin = first_at_least(col, begin, end, first);
    end = first_at_least(col, begin, end, int64_t{first} + width);
  }
};

// The row of b that an entry of a refers to. T is the element type, or void where no values are
// wanted.
template <typename T>
struct Source {
  uint32_t begin = 0;
  uint32_t end = 0;
  Accumulator<T> weight = 0;

  __device__ static Source of_entry(const Problem& p, int64_t entry) {
    const uint32_t k = low_word(p.a.col, entry);
    Source source{low_word(p.b.crow, k), low_word(p.b.crow, k + 1)};
    if constexpr (!std::is_void_v<T>)
      source.weight = widen(static_cast<const T*>(p.a.values)[entry]);
    return source;
  }
};

template <typename T>
__device__ inline Accumulator<T> value_of_b(const Job& job, uint32_t position, int offset = 0) {
  if constexpr (std::is_void_v<T>) {
    return 0;
  } else {
    return widen(__ldg(static_cast<const T*>(job.p.b.values) + position + offset));
  }
}

// A team's sources in shared memory, without the empty ones, and with their products numbered.
template <typename T>
class Staged {
 public:
  using Scalar = Accumulator<T>;

  // Stages one source from each thread of the team. Ends with a sync.
  __device__ void assign(const Team& team, const Source<T>& own) {
    constexpr int kValueBytes = std::is_void_v<T> ? 0 : sizeof(Scalar);
    weights = reinterpret_cast<Scalar*>(team.staging());
    shifts = reinterpret_cast<uint32_t*>(team.staging() + kValueBytes * team.threads());
    ends = shifts + team.threads();
    const uint32_t in_warp = warp_scan(own.end - own.begin);
    const uint32_t filled = __ballot_sync(kAllLanes, own.end != own.begin);
    const Share numbers = team.share(__shfl_sync(kAllLanes, in_warp, kWarp - 1), 0);
    const Share places = team.share(__popc(filled), 1);
    products = numbers.total;
    last = places.total - 1;
    own_end = kNone;
    if (own.end != own.begin) {
      const uint32_t place = places.before + __popc(filled & lanes_below());
      if (place != last) own_end = numbers.before + in_warp;
      ends[place] = own_end;
      shifts[place] = own.end - (numbers.before + in_warp);
      if constexpr (!std::is_void_v<T>) weights[place] = own.weight;
    }
    team.sync();
  }

  // A product's column and value. Past the last, the column is kNone.
  template <typename Value>
  __device__ void fetch(const Job& job, uint32_t number, uint32_t source, uint32_t& column,
                        Scalar& value) const {
    const uint32_t position = shifts[source] + min(number, products - 1);
    column = __ldg(job.b_columns + position) | (number < products ? 0 : kNone);
    if constexpr (!std::is_void_v<Value>)
      value = times(weights[source], value_of_b<T>(job, position));
  }

  // The source of a product, searching on from `from`. A whole warp must call this.
  __device__ uint32_t source_of(uint32_t number, uint32_t from) const {
    for (;;) {
      const bool is_passed = ends[min(from + lane_index(), last)] <= number;
      const int passed = __popc(__ballot_sync(kAllLanes, is_passed));
      from += passed;
      if (passed < kWarp) return from;
    }
  }

  Scalar* weights;
  uint32_t* shifts;  // from a product's number to its position in b
  uint32_t* ends;    // the number after each source's last product; kNone for the last source
  uint32_t own_end;  // the element of `ends` for this thread's source, or kNone
  uint32_t products;
  uint32_t last;
};

template <typename Scalar>
struct Batch {
  uint32_t first;        // the number of lane 0's first product
  uint32_t key[kItems];  // kNone past the end, and outside the window
  Scalar value[kItems];
  uint32_t source[kItems];
};

// Goes through the partial products of a row, in batches.
template <typename T>
class Products {
 public:
  using Scalar = Accumulator<T>;

  __device__ Products(const Job& job, const Team& team, const Task& task, const Facts& facts)
      : job_(job), team_(team), first_entry_(task.first_entry), entries_(task.size.entries) {
    if (task.size.entries == UINT32_MAX) {
      entries_ = index_at(job.p.a.crow, task.row + int64_t{1}) - first_entry_;
    }
    // The products that are staged together are numbered in 32 bits.
    chunk_ = team.threads();
    while (task.size.products > kMaxCount && uint64_t{chunk_} * facts.longest_b_row > kMaxCount) {
      chunk_ /= 2;
    }
  }

  // Starts a window. If b is sorted, `searches` leaves out what lies outside the window without
  // reading it.
  __device__ void open(bool searches) {
    searches_ = searches;
    is_staged_ = false;
  }

  // Calls `body` with each of this warp's batches; with kInStep, also with empty ones, so that all
  // warps of the team call it together. The window may shrink between calls. Ends with a sync.
  template <bool kValues, bool kInStep, typename Body>
  __device__ void for_each(const Window& window, Body&& body) {
    for (int64_t done = 0; done < entries_; done += chunk_) {
      if (!is_staged_) stage(done, window);
      is_staged_ = entries_ <= chunk_;
      const uint32_t stride = team_.threads() * kItems;
      uint32_t first = team_.warp() * kBatch;
      const uint32_t end = staged_.products + (kInStep ? first : 0);
      while (first < end) {
        const Map map = map_from(first, stride);
#pragma unroll 1
        for (int lane = 0; lane < kWarp && first < end; lane += kItems, first += stride) {
          Batch<Scalar> batch = fetch<std::conditional_t<kValues, T, void>>(map, lane, first);
#pragma unroll
          for (int u = 0; u < kItems; ++u) batch.key[u] = window.key(batch.key[u]);
          body(batch);
        }
      }
      team_.sync();
    }
  }

  template <typename Body>
  __device__ void for_each_key(const Window& window, Body&& body) {
    for_each<false, false>(window, [&](const Batch<Scalar>& batch) { body(batch.key); });
  }

  __device__ const Staged<T>& staged() const { return staged_; }

  __device__ bool row_is_long() const { return entries_ >= kLongEntries; }

 private:
  // Each lane describes 32 products of the warp's next eight batches.
  struct Map {
    uint32_t source;  // the source of the first product
    uint32_t starts;  // bit i: product i starts another source
    uint32_t plain;   // the lanes from which a whole batch has one source
  };

  __device__ void stage(int64_t done, const Window& window) {
    Source<T> own;
    if (team_.rank() < chunk_ && team_.rank() < entries_ - done) {
      own = Source<T>::of_entry(job_.p, first_entry_ + done + team_.rank());
      if (searches_) window.narrow({job_.b_columns}, own.begin, own.end);
    }
    staged_.assign(team_, own);
  }

  __device__ Map map_from(uint32_t first, uint32_t stride) const {
    const uint32_t start = first + lane_index() / kItems * stride + lane_index() % kItems * kWarp;
    Map map{};
#pragma unroll 1
    for (uint32_t step = 0x80000000u >> __clz(staged_.last | 1); step != 0; step /= 2) {
      if (staged_.ends[min(map.source + step - 1, staged_.last)] <= start) map.source += step;
    }
    const uint32_t* end = staged_.ends + map.source;
    map.plain = __ballot_sync(kAllLanes, start + kBatch <= min(*end, staged_.products));
#pragma unroll 1
    for (; *end - start < kWarp; ++end) map.starts |= 1u << (*end - start);
    __syncwarp();
    return map;
  }

  template <typename Value>
  __device__ Batch<Scalar> fetch(const Map& map, int lane, uint32_t first) const {
    Batch<Scalar> batch{first};
    const uint32_t number = first + lane_index();
    if (map.plain >> lane & 1) {
      const uint32_t source = __shfl_sync(kAllLanes, map.source, lane);
      const uint32_t position = staged_.shifts[source] + number;
      const Scalar weight = std::is_void_v<Value> ? 0 : staged_.weights[source];
#pragma unroll
      for (int u = 0; u < kItems; ++u) {
        batch.source[u] = source;
        batch.key[u] = __ldg(job_.b_columns + position + u * kWarp);
        batch.value[u] = times(weight, value_of_b<Value>(job_, position, u * kWarp));
      }
    } else {
#pragma unroll
      for (int u = 0; u < kItems; ++u) {
        const uint32_t starts = __shfl_sync(kAllLanes, map.starts, lane + u);
        batch.source[u] =
            __shfl_sync(kAllLanes, map.source, lane + u) + __popc(starts & lanes_up_to());
      }
#pragma unroll
      for (int u = 0; u < kItems; ++u) {
        staged_.template fetch<Value>(job_, number + u * kWarp, batch.source[u], batch.key[u],
                                      batch.value[u]);
      }
    }
    return batch;
  }

  const Job& job_;
  const Team& team_;
  int64_t first_entry_;
  int64_t entries_;
  uint32_t chunk_;
  Staged<T> staged_;
  bool searches_ = false;
  bool is_staged_ = false;
};

// Goes through the columns of a row of the pattern, in batches as Products does.
class Wanted {
 public:
  // If the pattern is sorted, `searches` leaves out what lies outside the window.
  __device__ Wanted(const Job& job, const Team& team, uint32_t row, const Window& window,
                    bool searches)
      : col_(job.p.pattern.col),
        team_(team),
        begin_(index_at(job.p.pattern.crow, row)),
        end_(index_at(job.p.pattern.crow, row + int64_t{1})) {
    if (searches) window.narrow(col_, begin_, end_);
  }

  // Calls `body` with the keys of a batch and the position of this lane's first. Ends with a sync.
  template <typename Body>
  __device__ void for_each(const Window& window, Body&& body) const {
    const int step = col_.is_int64 ? 2 * kWarp : kWarp;
    for (int64_t first = begin_ + team_.warp() * kBatch + lane_index(); first < end_;
         first += team_.threads() * kItems) {
      const int left = static_cast<int>(min(end_ - first, int64_t{kBatch}));
      const uint32_t* columns = static_cast<const uint32_t*>(col_.data) + (first << col_.is_int64);
      uint32_t key[kItems];
#pragma unroll
      for (int u = 0; u < kItems; ++u) key[u] = u * kWarp < left ? columns[u * step] : kNone;
#pragma unroll
      for (int u = 0; u < kItems; ++u) key[u] = window.key(key[u]);
      body(key, first);
    }
    team_.sync();
  }

 private:
  const Indices& col_;
  const Team& team_;
  int64_t begin_;
  int64_t end_;
};

}  // namespace spmm::spgemm
