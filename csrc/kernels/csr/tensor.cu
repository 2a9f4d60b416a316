// The tensor kernel: a fairly dense matrix of halves is expanded on chip, for the tensor cores.
//
// A block keeps a slice of up to 576 rows of b, 128 columns wide, in shared memory. It goes through
// regions of 64 rows of `a`. 512 threads scatter a region's entries of that slice among zeros, four
// to a thread, and two warpgroups multiply, each for 64 columns. A row's columns must rise, which
// also says where its slices begin; any other row gets a NaN, and so is repaired (repair.cuh).
//
// Bound by shared memory, and on a small matrix by latency. Needs sm_90a.
#include "kernels/common/launch.cuh"
#include "kernels/common/tensor_copy.cuh"
#include "kernels/common/wgmma.cuh"
#include "kernels/csr/kernels.h"
#include "kernels/csr/repair.cuh"
#include "kernels/csr/warm.cuh"

namespace spmm::csr {
namespace {

constexpr int kTeam = 8;  // the lanes that search a row for its slice's entries
constexpr int kScatterers = kTensorRows * kTeam;
constexpr int kWarpgroup = 128;
constexpr int kTensorThreads = kScatterers + 2 * kWarpgroup;
constexpr int kItem = 4;  // adjacent entries of a row, which a thread scatters
constexpr int kHalfColumns = kTensorColumns / 2;
constexpr int kLineBytes = kHalfColumns * 2;
constexpr int kBoxBytes = kWindow * kLineBytes;
constexpr int kSwizzleBytes = 8 * kLineBytes;

static_assert(kTensorRows == kWindow && kHalfColumns == kWindow, "boxes of a and b are alike");

// A window takes a box of `a` and two of b.
constexpr int shared_bytes(int windows) {
  return kSwizzleBytes + windows * (3 * kBoxBytes + Barrier::kBytes);
}

struct alignas(8) Range {
  int begin;
  int end;
};

// The entries that a region's rows have in the slice.
struct Table {
  Range ranges[kTensorRows];
  bool is_unsound[kTensorRows];
};

// The items before each of a lane's two rows, and those of the whole region.
struct Counts {
  int before_even;
  int before_odd;
  int all;
};

template <typename T, typename Index>
class Block {
 public:
  __device__ Block(const Problem& p, const DenseShape& shape, const RowSlab& slab, uint32_t memory,
                   Table* tables)
      : p_(p),
        shape_(shape),
        slab_(slab),
        a_(p, 0),
        tables_(tables),
        b_((memory + kSwizzleBytes - 1) / kSwizzleBytes * kSwizzleBytes),
        region_(b_ + shape.windows * 2 * kBoxBytes),
        filled_{region_ + shape.windows * kBoxBytes},
        left_(blockIdx.z * shape.windows * kWindow),
        right_(min(left_ + shape.windows * kWindow, static_cast<int>(p.inner))),
        windows_((right_ - left_ + kWindow - 1) / kWindow) {}

  __device__ void run(const CUtensorMap& map, const Warming& warming, int* faults) {
    const unsigned block = blockIdx.x + gridDim.x * (blockIdx.y + gridDim.y * blockIdx.z);
    // The shuffle shows the compiler that a warp takes one branch, or it would not overlap
    // products.
    const bool scatters = __shfl_sync(kAllLanes, threadIdx.x, 0) < kScatterers;
    if (threadIdx.x == kScatterers) {
      for (int window = 0; window < windows_; ++window) filled_[window].init(1);
      publish_barriers();
      prefetch_tensor_map(map);
    }
    if (threadIdx.x == kScatterers + kWarp) warming.start(block);
    if (scatters) clear();
    await_previous_kernel();
    admit_next_kernel();
    if (threadIdx.x == kScatterers + kWarp) faults[block] = 0;
    const int regions = static_cast<int>((slab_.rows + kTensorRows - 1) / kTensorRows);
    if (blockIdx.x >= regions) return;
    if (threadIdx.x == kScatterers) copy_b(map);
    if (scatters) {
      scatter_regions(regions);
    } else {
      multiply_regions(regions);
    }
    if (a_.has_fault()) faults[block] = a_.faults();
  }

 private:
  struct Item {
    Fetched<T, Index> entries[kItem];
    Index previous;  // the column before them
    int row;
    int count;  // that the row has left
    bool is_first;
  };

  // The block meets when a region is scattered, and again when it is multiplied.
  __device__ void multiply_regions(int regions) {
#pragma unroll 1
    for (int region = blockIdx.x, turn = 0; region < regions; region += gridDim.x, turn ^= 1) {
      meet();
      float sums[kHalfColumns / 2] = {};
      multiply(sums, tables_[turn]);
      meet();
      store(sums, region);
    }
  }

  // The next region's first entries are loaded while this one is multiplied.
  __device__ void scatter_regions(int regions) {
    const int step = gridDim.x;
    list(find(blockIdx.x), tables_[0]);
    if (blockIdx.x + step < regions) list(find(blockIdx.x + step), tables_[1]);
    sync_scatterers();
    Counts counts = count(tables_[0]);
    Item item = fetch(tables_[0], counts, 0);
#pragma unroll 1
    for (int region = blockIdx.x, turn = 0;; turn ^= 1) {
#pragma unroll 1
      for (int first = kScatterers; first < counts.all; first += kScatterers) {
        const Item later = fetch(tables_[turn], counts, first);
        scatter(item, tables_[turn]);
        item = later;
      }
      scatter(item, tables_[turn]);
      publish_to_products();
      if ((region += step) >= regions) break;
      counts = count(tables_[turn ^ 1]);
      item = fetch(tables_[turn ^ 1], counts, 0);
      meet();
      const Range later = find(region + step);
      meet();
      list(later, tables_[turn]);
      clear();
      sync_scatterers();
    }
    meet();
    meet();
  }

  __device__ static int member() { return threadIdx.x % kTeam; }
  __device__ const Index* columns() const { return static_cast<const Index*>(p_.col.data); }

  __device__ void copy_b(const CUtensorMap& map) const {
#pragma unroll 1
    for (int window = 0; window < windows_; ++window) {
      filled_[window].arrive_expecting(2 * kBoxBytes);
      for (int half = 0; half < 2; ++half) {
        const int column = blockIdx.y * kTensorColumns + half * kHalfColumns;
        copy_box(b_ + (2 * window + half) * kBoxBytes, map, {column, left_ + window * kWindow},
                 filled_[window]);
      }
    }
  }

  // This team's entries in the slice. Whatever the arrays hold, the two slices that meet at a bound
  // find the same place for it.
  __device__ Range find(int region) {
    const int64_t own = int64_t{region} * kTensorRows + threadIdx.x / kTeam;
    const int64_t row = slab_.first_row + min(own, slab_.rows - 1);
    if (gridDim.z == 1) {
      const Span span = a_.span(row);
      return own < slab_.rows ? Range{static_cast<int>(span.begin), static_cast<int>(span.end)}
                              : Range{};
    }
    const int bounds[] = {left_, right_};
    const bool is_inner[] = {left_ > 0, right_ < p_.inner};
    unsigned known[2] = {};
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      if (p_.plan.window_starts == nullptr || !is_inner[i]) continue;
      known[i] =
          p_.plan.window_starts[row * ((p_.inner + kWindow - 1) / kWindow) + bounds[i] / kWindow];
    }
    const Span span = a_.span(row);
    const int length = own < slab_.rows ? static_cast<int>(span.length()) : 0;
    int before[2];  // the entries that are known to lie before each bound
    int open[2];    // and those after them that may
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      before[i] = is_inner[i] ? min(known[i], length) : i * length;
      open[i] = is_inner[i] && p_.plan.window_starts == nullptr ? length : 0;
    }
    while (__any_sync(kAllLanes, open[0] > 0 || open[1] > 0)) {
      bool passed[2];
#pragma unroll
      for (int i = 0; i < 2; ++i) {
        const int probe = (member() + 1) * ((open[i] + kTeam - 1) / kTeam);
        passed[i] = open[i] > 0 && probe <= open[i] &&
                    columns()[span.begin + before[i] + probe - 1] < bounds[i];
      }
#pragma unroll
      for (int i = 0; i < 2; ++i) {
        const int step = (open[i] + kTeam - 1) / kTeam;
        const unsigned team = __ballot_sync(kAllLanes, passed[i]) >> (lane_index() & -kTeam) & 0xff;
        before[i] += __popc(team) * step;
        open[i] = min(step - 1, open[i] - __popc(team) * step);
      }
    }
    return {static_cast<int>(span.begin) + before[0], static_cast<int>(span.begin) + before[1]};
  }

  // The whole block calls this, but not from one place, which `__syncthreads` would need.
  __device__ static void meet() {
    asm volatile("barrier.sync 2, %0;" ::"n"(kTensorThreads) : "memory");
  }

  __device__ static void sync_scatterers() {
    asm volatile("bar.sync 1, %0;" ::"n"(kScatterers) : "memory");
  }

  __device__ void clear() const {
    static_assert(kScatterers * kVectorBytes == kBoxBytes);
#pragma unroll
    for (int window = 0; window < kMostTensorWindows; ++window) {
      if (window < windows_)
        store_shared(region_ + window * kBoxBytes + threadIdx.x * kVectorBytes, uint4{});
    }
  }

  // A row with more entries than the slice has columns cannot be sound, and is left out.
  __device__ void list(Range range, Table& table) const {
    if (member() != 0) return;
    const bool is_sound = range.begin <= range.end && range.end - range.begin <= right_ - left_;
    table.ranges[threadIdx.x / kTeam] = is_sound ? range : Range{};
    table.is_unsound[threadIdx.x / kTeam] = !is_sound;
  }

  __device__ Counts count(const Table& table) const {
    const auto items = [&](int row) {
      return (table.ranges[row].end - table.ranges[row].begin + kItem - 1) / kItem;
    };
    const int even = items(2 * lane_index());
    const int both = even + items(2 * lane_index() + 1);
    const int before = sum_of_earlier_lanes(both);
    return {before, before + even, __shfl_sync(kAllLanes, before + both, kWarp - 1)};
  }

  // Loads this thread's item among those from `first`. Whole warps call this.
  __device__ Item fetch(const Table& table, const Counts& counts, int first) const {
    const int number = first + threadIdx.x;
    int pair = 0;
#pragma unroll
    for (int step = kWarp / 2; step > 0; step /= 2) {
      if (__shfl_sync(kAllLanes, counts.before_even, pair + step) <= number) pair += step;
    }
    const int even = __shfl_sync(kAllLanes, counts.before_even, pair);
    const int odd = __shfl_sync(kAllLanes, counts.before_odd, pair);
    Item item;
    item.row = 2 * pair + (odd <= number);
    const Range range = table.ranges[item.row];
    const int begin = range.begin + (number - (odd <= number ? odd : even)) * kItem;
    item.count = range.end - begin;
    item.is_first = begin == range.begin;
    // Without a predicate, no load waits for another. The matrix has an entry.
    const auto bounded = [&](int at) {
      return static_cast<unsigned>(max(min(at, range.end - 1), 0));
    };
    item.previous = load_global<Index>(columns() + bounded(begin - 1));
#pragma unroll
    for (int i = 0; i < kItem; ++i) {
      item.entries[i] = {
          load_global<Index>(columns() + bounded(begin + i)),
          load_global<uint16_t>(static_cast<const T*>(p_.values.data) + bounded(begin + i))};
    }
    return item;
  }

  __device__ void scatter(const Item& item, Table& table) const {
    if (item.count <= 0) return;
    const uint32_t line = region_ + item.row * kLineBytes + item.row % 8 * kVectorBytes;
    Index previous = item.is_first ? -1 : item.previous;
    bool is_sound = true;
#pragma unroll
    for (int i = 0; i < kItem; ++i) {
      const auto [column, value] = item.entries[i];
      const bool fits = column > previous && column >= left_ && column < right_;
      const auto place = static_cast<uint32_t>(column - left_);
      const uint32_t target = (line ^ place % kWindow * 2) + place / kWindow * kBoxBytes;
      if (i < item.count && fits) store_shared(target, value);
      is_sound &= fits || i >= item.count;
      previous = column;
    }
    if (!is_sound) table.is_unsound[item.row] = true;
  }

  __device__ void multiply(float (&sums)[kHalfColumns / 2], const Table& table) const {
    const int lane = lane_index();
    const int top = threadIdx.x % kWarpgroup / kWarp * 16;
    const uint32_t b =
        b_ + __shfl_sync(kAllLanes, (threadIdx.x - kScatterers) / kWarpgroup, 0) * kBoxBytes;
#pragma unroll
    for (int i = 0; i < kHalfColumns / 2; ++i) {
      sums[i] = table.is_unsound[top + lane / 4 + i / 2 % 2 * 8] ? NAN : 0;
    }
#pragma unroll 1
    for (int window = 0; window < windows_; ++window) {
      filled_[window].wait(0);
      begin_products(sums);
#pragma unroll
      for (int k = 0; k < kWindow; k += 16) {
        shared_wgmma<T>(
            sums, matrix_descriptor(region_, window * kBoxBytes + 2 * k, kLineBytes, 0),
            matrix_descriptor(b, 2 * window * kBoxBytes + k * kLineBytes, kLineBytes, kBoxBytes));
      }
      commit_products();
    }
    await_products(sums);
  }

  // Adding one to an exponent of all ones carries into the sign.
  __device__ static bool are_finite(const uint32_t (&pairs)[4]) {
    constexpr uint32_t kOne = std::is_same_v<T, __half> ? 0x04000400 : 0x00800080;
    uint32_t signs = 0;
#pragma unroll
    for (const uint32_t pair : pairs) signs |= (pair & 0x7fff7fff) + kOne;
    return (signs & 0x80008000) == 0;
  }

  // sums[4 * i + e] lies in the warp's row lane / 4 + 8 * (e / 2), and in column
  // 8 * i + 2 * (lane % 4) + e % 2.
  __device__ void store(const float (&sums)[kHalfColumns / 2], int region) {
    unsigned wrong = 0;  // a bit for each of this thread's vectors
    const int thread = fresh_thread_index() - kScatterers;
    const int quad_lane = thread % 4;
    const int left = blockIdx.y * kTensorColumns + thread / kWarpgroup * kHalfColumns;
    const int64_t top =
        int64_t{region} * kTensorRows + thread % kWarpgroup / kWarp * 16 + thread % kWarp / 4;
#pragma unroll
    for (int lower = 0; lower < 2; ++lower) {
      const int64_t row = top + 8 * lower;
      const int64_t first = (blockIdx.z * slab_.rows + row) * slab_.pitch + left;
      const auto is_inside = [&](int column) {
        return row < slab_.rows && left + column < p_.width;
      };
      const auto pair = [&](int i) {
        return Pack<float, 2>{sums[4 * i + 2 * lower], sums[4 * i + 2 * lower + 1]};
      };
      if (!shape_.is_direct) {
        auto* target = reinterpret_cast<Pack<float, 2>*>(static_cast<float*>(slab_.data) + first);
#pragma unroll
        for (int i = 0; i < kHalfColumns / 8; ++i) {
          if (is_inside(8 * i)) target[4 * i + quad_lane] = pair(i);
        }
        continue;
      }
      // The lanes of a quad trade pairs, so that each has a whole vector.
#pragma unroll
      for (int four = 0; four < kHalfColumns / 8; four += 4) {
        uint32_t words[4];
#pragma unroll
        for (int i = 0; i < 4; ++i) words[i] = same_bits<uint32_t>(narrow<T>(pair(four + i)));
        exchange_by_bits(words, quad_lane);
#pragma unroll
        for (int i = 1; i < 4; ++i) words[i] = __shfl_xor_sync(kAllLanes, words[i], i);
        exchange_by_bits(words, quad_lane);
        if (!is_inside(8 * (four + quad_lane))) continue;
        reinterpret_cast<uint4*>(static_cast<T*>(slab_.data) + first)[four + quad_lane] = {
            words[0], words[1], words[2], words[3]};
        if (!are_finite(words)) wrong |= 1 << (2 * lower + four / 4);
      }
    }
#pragma unroll 1
    for (; wrong != 0; wrong &= wrong - 1) {
      const int which = __ffs(wrong) - 1;
      const int64_t row = top + 8 * (which / 2);
      const int column = left + 8 * (which % 2 * 4 + quad_lane);
      store_streaming(static_cast<T*>(slab_.data) + row * slab_.pitch + column,
                      walk_row<4>(p_, a_, slab_.first_row + row, column).rounded());
    }
  }

  const Problem& p_;
  const DenseShape& shape_;
  const RowSlab& slab_;
  Matrix<T> a_;
  Table* tables_;          // of this region and the next, in turn
  const uint32_t b_;       // [windows][2] boxes
  const uint32_t region_;  // [windows] boxes
  const Barrier filled_;   // for each window of b
  const int left_;         // the slice's columns of `a`
  const int right_;
  const int windows_;
};

template <typename T, typename Index>
__global__ void __maxnreg__(64)
    tensor_kernel(const __grid_constant__ Problem p, const __grid_constant__ DenseShape shape,
                  const __grid_constant__ RowSlab slab, const __grid_constant__ CUtensorMap map,
                  const __grid_constant__ Warming warming, int* faults) {
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
  extern __shared__ char memory[];
  __shared__ Table tables[2];
  Block<T, Index>(p, shape, slab, shared_address(memory), tables).run(map, warming, faults);
#endif
}

}  // namespace

void launch_tensor(const Problem& p, const DenseShape& shape, const RowSlab& slab, int* faults,
                   cudaStream_t stream) {
  const CUtensorMap map = make_tensor_map({p.b.data, 2, p.width, p.inner, p.b.row_stride},
                                          {kHalfColumns, kWindow, true});
  const dim3 grid(shape.row_blocks, ceil_div(p.width, kTensorColumns), shape.slices);
  const Warming warming = warming_of(p, grid.x * grid.y * grid.z);
  dispatch_half(p.dtype, [&]<typename T>(Type<T>) {
    const auto kernel = p.col.is_int64 ? tensor_kernel<T, int64_t> : tensor_kernel<T, int32_t>;
    reserve_shared(kernel, shared_bytes(kMostTensorWindows));
    launch("the tensor kernel", kernel, {grid, kTensorThreads, shared_bytes(shape.windows)}, stream,
           p, shape, slab, map, warming, faults);
  });
}

}  // namespace spmm::csr
