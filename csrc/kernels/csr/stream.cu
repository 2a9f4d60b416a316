// The stream kernel: a matrix times a vector, at the speed at which the matrix can be read.
//
// Entries and row ends together form a line of work, and each warp takes an equal chunk of it, so
// neither long rows nor runs of empty ones hold anything up. The warp goes through its entries in
// tiles of 256, eight adjacent ones to a lane, and scans their products in segments that end with
// the rows. Then its lanes take a row each and pick up its total. Warps never wait for each other;
// rows that span chunks go to the join kernel. A wider b is taken a column at a time.
//
// Bound by device memory, or by L2 where the columns are scattered.
// Needs M and K below 2^31, and b's row stride below 2^31 bytes.
#include "kernels/common/launch.cuh"
#include "kernels/csr/epilogue.cuh"
#include "kernels/csr/kernels.h"

namespace spmm::csr {
namespace {

constexpr int kWarps = 4;
constexpr int kPerLane = 8;
constexpr int kTile = kWarp * kPerLane;

struct Shape {
  int chunk;
  int b_row_bytes;
  bool aligned;  // the columns and values of every item start on 16 bytes
};

// A row's entries, counted from the start of the warp's first tile and clamped to near its chunk.
struct Local {
  int begin;
  int end;
};

template <typename T, typename Op>
struct Warp {
  using Sums = Total<T, 1, Op>;

  struct Shared {
    Pack<Sums, kPerLane> running[kWarp];  // each lane's totals since the last row end in that lane
    Sums carried[kWarp];                  // what came before each lane, since the last row end
    Pack<uint8_t, kPerLane> ends[kWarp];  // 1 where an entry ends its row
  };

  const Problem& p;
  const Shape& shape;
  Shared& shared;
  Matrix<T> a;
  int lane;
  int64_t origin;  // where the first tile starts
  Local entries;   // this warp's
  int row;         // the first that is not finished
  int end_row;

  __device__ Local local(Span span) const {
    const auto near = [&](int64_t position) {
      return static_cast<int>(max(min(position - origin, int64_t{1} << 30), int64_t{-1}));
    };
    return {near(span.begin), near(span.end)};
  }

  // The span of this lane's row among the 32 from `first`. Lanes past the last get one that never
  // ends.
  __device__ Local window(int first, Span fetched) {
    return lane < end_row - first ? local(a.span(first + lane, fetched)) : Local{0, INT32_MAX};
  }

  __device__ Span fetch_window(int first) const {
    return lane < end_row - first ? a.fetch_span(first + lane) : Span{};
  }

  // Calls `body` on each row that ends by `limit`, a row to a lane, and returns the next row.
  template <typename Body>
  __device__ int for_rows_ending_by(int limit, Local span, Body&& body) {
    for (int first = row;; span = window(first, fetch_window(first))) {
      const int count = __clz(__brev(~__ballot_sync(kAllLanes, span.end <= limit)));
      if (lane < count) body(first + lane, span);
      first += count;
      if (count < kWarp) return first;
    }
  }

  // The products of this lane's entries; those outside the chunk count as absent.
  __device__ void multiply(int tile, const char* b, Pack<Sums, kPerLane>& products) {
    const int first = tile + lane * kPerLane;
    const int b_row_bytes = pinned(shape.b_row_bytes);
    Accumulator<T> weights[kPerLane];
    T gathered[kPerLane];
    a.with_index_type([&]<typename Index>(Type<Index>) {
      typename Matrix<T>::template Fetched<Index> fetched[kPerLane];
      a.fetch_adjacent(fetched, origin + first, first < entries.end ? p.nnz : 0, shape.aligned);
#pragma unroll
      for (int i = 0; i < kPerLane; ++i) {
        const auto entry = a.entry(fetched[i]);
        weights[i] = entry.weight;
        gathered[i] = load_global<T>(offset(b, static_cast<uint32_t>(entry.column), b_row_bytes));
      }
    });
#pragma unroll
    for (int i = 0; i < kPerLane; ++i) products.at[i] = {weights[i] * widen(gathered[i])};
    if (first >= entries.begin && first + kPerLane <= entries.end) return;
#pragma unroll
    for (int i = 0; i < kPerLane; ++i) {
      if (first + i < entries.begin || first + i >= entries.end) products.at[i] = Sums::identity();
    }
  }

  // Fills `running` and `carried`, and returns the total of the row that is open after the tile.
  __device__ Sums scan(Pack<Sums, kPerLane>& products, Sums before) {
    const uint64_t ends = same_bits<uint64_t>(shared.ends[lane]);
    shared.ends[lane] = {};
#pragma unroll
    for (int i = 1; i < kPerLane; ++i) {
      if (!(ends >> 8 * (i - 1) & 1)) products.at[i].combine(products.at[i - 1]);
    }
    shared.running[lane] = products;

    Sums open = ends >> 8 * (kPerLane - 1) ? Sums::identity() : products.at[kPerLane - 1];
    if (lane == 0 && ends == 0) open.combine(before);
    const unsigned enders = __ballot_sync(kAllLanes, ends != 0) | 1;
    const int reach = __clz(enders << (kWarp - 1 - lane));  // lanes back to the last row end
#pragma unroll
    for (int step = 1; step < kWarp; step *= 2) {
      const Sums earlier = open.from_lane(lane - step);
      if (step <= reach) open.combine(earlier);
    }
    const Sums previous = open.from_lane(lane - 1);
    shared.carried[lane] = lane == 0 ? before : previous;
    return open.from_lane(kWarp - 1);
  }

  // The total of a row that ends in this tile, or else just where the chunk begins.
  __device__ Sums total_of(Local span, int tile) const {
    const int last = span.end - 1 - tile;
    if (span.end <= entries.begin || last < 0 || last >= kTile) return Sums::identity();
    Sums sums = shared.running[last / kPerLane].at[last % kPerLane];
    if (span.begin - tile < (last & -kPerLane)) sums.combine(shared.carried[last / kPerLane]);
    return sums;
  }

  __device__ void run(const Partials& partials, int64_t chunk) {
    const int64_t ends[] = {chunk * shape.chunk, min((chunk + 1) * shape.chunk, p.nnz + p.rows)};
    int rows[2];
    a.rows_on_work_line(ends, rows);
    row = rows[0];
    end_row = rows[1];
    // The clamps matter only for row pointers that `window` will report.
    const int64_t first = max(min(ends[0] - row, p.nnz), int64_t{0});
    origin = first & -kPerLane;
    entries = local({first, max(min(min(ends[1] - end_row, p.nnz), first + shape.chunk), first)});

    if (lane == 0 && blockIdx.y == 0) {
      const int64_t began = max(a.pointer(row), int64_t{0});
      partials.split_rows[blockIdx.z * partials.chunks + chunk] =
          row < end_row && began < first ? SplitRow{row, began + row} : SplitRow{-1, 0};
    }

    const char* b = reinterpret_cast<const char*>(
        static_cast<const T*>(p.b.data) + blockIdx.z * p.b.batch_stride + blockIdx.y * p.b.col_stride);
    shared.ends[lane] = {};
    __syncwarp();
    Sums open = Sums::identity();
#pragma unroll 1
    for (int tile = 0; tile == 0 || tile < entries.end; tile += kTile) {
      const int limit = tile + kTile < entries.end ? tile + kTile : INT32_MAX - 1;
      const Span fetched = fetch_window(row);
      auto products = Pack<Sums, kPerLane>::filled(Sums::identity());
      if (p.nnz > 0) multiply(tile, b, products);

      const Local span = window(row, fetched);
      for_rows_ending_by(limit, span, [&](int, Local ended) {
        const int last = ended.end - 1 - tile;
        if (ended.begin >= ended.end || last < 0 || last >= kTile) return;
        shared.ends[last / kPerLane].at[last % kPerLane] = 1;
      });
      __syncwarp();
      open = scan(products, open);
      __syncwarp();
      row = for_rows_ending_by(limit, span, [&](int ended_row, Local ended) {
        const Sums sums = ended.begin == ended.end ? Sums::zero() : total_of(ended, tile);
        if (ended.begin < entries.begin) {
          partials.head<Sums>(blockIdx.z, chunk)[blockIdx.y] = sums;
        } else {
          Epilogue<T, 1>(p, blockIdx.z, blockIdx.y).store(ended_row, sums);
        }
      });
      __syncwarp();
    }
    if (lane == 0) partials.tail<Sums>(blockIdx.z, chunk)[blockIdx.y] = open;
    a.report();
  }
};

template <typename T, typename Op, int kBlocks>
__global__ void __launch_bounds__(kWarps* kWarp, kBlocks)
    stream_kernel(const __grid_constant__ Problem p, const __grid_constant__ Shape shape,
                  const __grid_constant__ Partials partials) {
  __shared__ typename Warp<T, Op>::Shared shared[kWarps];
  await_previous_kernel();
  admit_next_kernel();
  const int warp = threadIdx.x / kWarp;
  const int64_t chunk = int64_t{blockIdx.x} * kWarps + warp;
  if (chunk >= partials.chunks) return;
  Warp<T, Op>{p, shape, shared[warp], Matrix<T>(p, blockIdx.z), static_cast<int>(threadIdx.x % kWarp)}
      .run(partials, chunk);
}

}  // namespace

void launch_stream(const Problem& p, const Choice& choice, const Partials& partials,
                   cudaStream_t stream) {
  const Shape shape{static_cast<int>(choice.chunk),
                    static_cast<int>(p.b.row_stride * element_bytes(p.dtype)), p.has_aligned_entries()};
  const dim3 grid(ceil_div(partials.chunks, kWarps), p.width, p.batch);
  dispatch_total(p.dtype, 1, p.reduce, [&]<typename T, int N, typename Op>(Type<Total<T, N, Op>>) {
    auto kernel = stream_kernel<T, Op, 8>;
    if constexpr (std::is_same_v<Op, Sum>) if (choice.flags & 1) kernel = stream_kernel<T, Op, 7>;
    launch("the stream kernel", kernel, {grid, kWarps * kWarp, 0, choice.flags >> 8}, stream, p, shape, partials);
  });
}

}  // namespace spmm::csr
