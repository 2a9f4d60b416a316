// The stream kernel: a matrix times a vector, at the speed at which the matrix can be read.
//
// Entries and row ends together form a line of work, and each warp takes an equal chunk of it, so
// neither long rows nor runs of empty ones hold anything up. The warp goes through its entries in
// stretches of 256, eight adjacent ones to a lane, and scans their products in segments that end
// with the rows. Then its lanes take a row each and pick up its total. Warps never wait for each
// other; rows that span chunks go to the join kernel. A wider b is taken a column at a time.
//
// Bound by device memory, or by L2 where the columns are scattered.
// Needs M and K below 2^31, and b's row stride below 2^31 bytes.
#include "kernels/common/launch.cuh"
#include "kernels/csr/epilogue.cuh"
#include "kernels/csr/exchange.cuh"
#include "kernels/csr/kernels.h"

namespace spmm::csr {
namespace {

constexpr int kWarps = 4;  // of a block; an estimate
constexpr int kPointersPerSector = 8;

struct Shape {
  int chunk;
  int b_row_bytes;
  int out_row_bytes;
  int pointer_bytes;
  bool aligned;  // Problem::has_aligned_entries
};

// The rows that end in a warp's chunk, counted from the first. Their pointers are valid and close
// to the chunk, so the low words are enough.
struct Rows {
  const char* pointers;
  uint32_t origin;  // the low word of where the first stretch starts
  int count;
  int first_entry;

  // The entries of this lane's row among the 32 from `first`. A lane past the last row gets one
  // that never ends. Only the first row can begin before the chunk; that part is cut off.
  __device__ Local window(const Shape& shape, int first) const {
    const int own = first + threadIdx.x % kWarp;
    const int bytes = pinned(shape.pointer_bytes);
    Local span{first_entry, INT32_MAX};
    if (own < count) {
      if (own > 0) span.begin = load_global<uint32_t>(offset(pointers, own, bytes)) - origin;
      span.end = load_global<uint32_t>(offset(pointers, own + 1, bytes)) - origin;
    }
    return span;
  }

  // Calls `body` on each row from `first` that ends by `limit`, and returns the next row.
  template <typename Body>
  __device__ int for_each_ending_by(const Shape& shape, int limit, int first, Local span,
                                    Body&& body) const {
#pragma unroll 1
    for (;; span = window(shape, first)) {
      const bool ends = span.end <= limit;
      const int ended = __popc(__ballot_sync(kAllLanes, ends));
      if (ends) body(first + static_cast<int>(threadIdx.x % kWarp), span);
      first += ended;
      if (ended < kWarp) return first;
    }
  }
};

template <typename T, typename Op>
struct Warp {
  using Sums = Total<T, 1, Op>;

  const Problem& p;
  const Shape& shape;
  const Partials& partials;
  Matrix<T> a;

  __device__ static int64_t chunk() {
    return int64_t{blockIdx.x} * kWarps + fresh_thread_index() / kWarp;
  }

  template <typename Index>
  __device__ void fetch(Fetched<T, Index> (&fetched)[kPerLane], Cursor<T, Index> cursor,
                        Local entries, int stretch) const {
    const int first = stretch + threadIdx.x % kWarp * kPerLane;
    if (shape.aligned && first + kPerLane <= entries.end) {
      cursor.fetch_aligned(fetched);
    } else {
      cursor.fetch(fetched, 1, entries.end - first);
    }
  }

  // The products of this lane's entries; those outside the chunk count as absent.
  template <typename Index>
  __device__ Pack<Sums, kPerLane> multiply(const Fetched<T, Index> (&fetched)[kPerLane],
                                           const char* b, Local entries, int stretch) {
    const int first = stretch + threadIdx.x % kWarp * kPerLane;
    const bool whole = entries.begin <= stretch && stretch + kStretch <= entries.end;
    const int b_row_bytes = pinned(shape.b_row_bytes);
    Pack<Sums, kPerLane> products;
#pragma unroll
    for (int i = 0; i < kPerLane; ++i) {
      const auto entry = a.template entry<Op>(fetched[i]);
      const T x = load_global<T>(offset(b, static_cast<uint32_t>(entry.column), b_row_bytes));
      products.at[i] = {entry.weight * widen(x)};
    }
    if (whole) return products;
#pragma unroll
    for (int i = 0; i < kPerLane; ++i) {
      if (first + i < entries.begin || first + i >= entries.end) products.at[i] = Sums::identity();
    }
    return products;
  }

  template <typename Index>
  __device__ void walk(Cursor<T, Index> cursor, Local entries, Rows rows, int first_row,
                       bool has_head, Exchange<Sums>& exchange) {
    cursor = {pinned(cursor.columns), pinned(cursor.values)};
    const char* b = pinned(reinterpret_cast<const char*>(static_cast<const T*>(p.b.data) +
                                                         blockIdx.z * p.b.batch_stride +
                                                         blockIdx.y * p.b.col_stride));
    char* plain_out = pinned(reinterpret_cast<char*>(
        Epilogue<T, 1>(p, blockIdx.z, blockIdx.y).first_row() + first_row * p.out_row_stride));
    const int head_row = pinned(has_head ? 0 : -1);

    Fetched<T, Index> fetched[kPerLane];
    fetch(fetched, cursor, entries, 0);
    Sums open = Sums::identity();
#pragma unroll 1
    for (int stretch = 0, row = 0; stretch == 0 || stretch < entries.end; stretch += kStretch) {
      auto products = Pack<Sums, kPerLane>::filled(Sums::identity());
      if (entries.end > 0) products = multiply(fetched, b, entries, stretch);
      const Local span = rows.window(shape, row);
      cursor = cursor + kStretch;
      fetch(fetched, cursor, entries, stretch + kStretch);

      rows.for_each_ending_by(shape, stretch + kStretch, row, span,
                              [&](int, Local ended) { exchange.mark_end(ended, stretch); });
      __syncwarp();
      open = exchange.scan(products, open);
      __syncwarp();
      row = rows.for_each_ending_by(
          shape, stretch + kStretch, row, span, [&](int index, Local ended) {
            const int length = ended.end - ended.begin;
            const Sums sums = length == 0 ? Sums::zero() : exchange.total_of(ended, stretch);
            if (index == head_row) {
              partials.head<Sums>(blockIdx.z, chunk())[blockIdx.y] =
                  length == 0 ? Sums::identity() : sums;
            } else if (p.stores_plainly) {
              store_streaming(offset(plain_out, index, pinned(shape.out_row_bytes)),
                              sums.rounded());
            } else {
              Epilogue<T, 1>(p, blockIdx.z, pinned(static_cast<int>(blockIdx.y)))
                  .store(first_row + index, sums, length);
            }
          });
      __syncwarp();
    }
    if (threadIdx.x % kWarp == 0) partials.tail<Sums>(blockIdx.z, chunk())[blockIdx.y] = open;
  }

  __device__ void run(Exchange<Sums>& exchange) {
    const int lane = lane_index();
    const int64_t places[] = {chunk() * shape.chunk,
                              min((chunk() + 1) * shape.chunk, p.nnz + p.rows)};
    // Between them, the warps ask for the pointers that their searches will probe one by one.
    const int64_t ahead = (chunk() * kWarp + lane) * kPointersPerSector;
    if (ahead < p.rows) prefetch(a.pointer_address(ahead));
    int end_rows[2];
    a.rows_on_work_line(places, end_rows);
    const int first_row = end_rows[0];
    // The clamps matter only for row pointers that some warp will report.
    const int64_t first = max(min(places[0] - first_row, p.nnz), int64_t{0});
    const int64_t end = max(min(min(places[1] - end_rows[1], p.nnz), first + shape.chunk), first);
    const int64_t origin = first & -64;  // stretches are then whole lines of the cache
    const Local entries{pinned(static_cast<int>(first - origin)),
                        pinned(static_cast<int>(end - origin))};
    const Rows rows{pinned(a.pointer_address(first_row)),
                    static_cast<uint32_t>(pinned(static_cast<int>(origin))),
                    end_rows[1] - first_row, entries.begin};

    // Keeps device memory busy while the pointers are checked.
    if (lane * 32 < min(entries.end, kStretch)) {
      a.with_cursor(origin + lane * 32, [](auto cursor) { cursor.prefetch(); });
    }
    const int64_t began = max(a.pointer(first_row), int64_t{0});
#pragma unroll 1
    for (int first_checked = lane; first_checked < rows.count; first_checked += 4 * kWarp) {
      Span spans[4];
#pragma unroll
      for (int i = 0; i < 4; ++i)
        spans[i] = a.fetch_span(first_row + min(first_checked + i * kWarp, rows.count - 1));
#pragma unroll
      for (int i = 0; i < 4; ++i)
        a.span(first_row + min(first_checked + i * kWarp, rows.count - 1), spans[i]);
    }
    const bool has_head = rows.count > 0 && began < first;
    if (lane == 0 && blockIdx.y == 0) {
      partials.split_rows[blockIdx.z * partials.chunks + chunk()] =
          has_head ? SplitRow{first_row, began + first_row} : SplitRow{-1, 0};
    }
    exchange.ends[lane] = {};
    __syncwarp();
    if (!__any_sync(kAllLanes, a.has_fault())) {
      a.with_cursor(origin + lane * kPerLane, [&](auto cursor) {
        walk(cursor, entries, rows, first_row, has_head, exchange);
      });
    }
    a.report();
  }
};

template <typename T, typename Op>
__global__ void __launch_bounds__(kWarps* kWarp, kStreamWarps / kWarps)
    stream_kernel(const __grid_constant__ Problem p, const __grid_constant__ Shape shape,
                  const __grid_constant__ Partials partials) {
  __shared__ Exchange<Total<T, 1, Op>> exchanges[kWarps];
  await_previous_kernel();
  admit_next_kernel();
  if (Warp<T, Op>::chunk() >= partials.chunks) return;
  Warp<T, Op>{p, shape, partials, Matrix<T>(p, blockIdx.z)}.run(
      *pinned_shared(exchanges + threadIdx.x / kWarp));
}

}  // namespace

void launch_stream(const Problem& p, const Choice& choice, const Gpu& gpu, const Partials& partials,
                   cudaStream_t stream) {
  const Shape shape{static_cast<int>(choice.chunk),
                    static_cast<int>(p.b.row_stride * element_bytes(p.dtype)),
                    static_cast<int>(p.out_row_stride * element_bytes(p.dtype)),
                    p.crow.is_int64 ? 8 : 4, p.has_aligned_entries()};
  const dim3 grid(ceil_div(partials.chunks, kWarps), p.width, p.batch);
  dispatch_total(p.dtype, 1, p.reduce, [&]<typename T, int N, typename Op>(Type<Total<T, N, Op>>) {
    prefer_l1<stream_kernel<T, Op>>(kStreamWarps / kWarps,
                                    kWarps * sizeof(Exchange<Total<T, 1, Op>>), gpu);
    launch("the stream kernel", stream_kernel<T, Op>, {grid, kWarps * kWarp}, stream, p, shape,
           partials);
  });
}

}  // namespace spmm::csr
