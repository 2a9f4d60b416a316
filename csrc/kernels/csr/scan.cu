// The scan kernel: a matrix times a vector in one launch, with few loads that wait for each other.
//
// Each block takes an equal chunk of the line of work (plan.h), so neither long rows nor runs of
// empty ones hold anything up. It scans all of its products at once, eight to a thread, in segments
// that end with the rows. Then its threads take a row each and pick up its total.
//
// A row that began at most `slack` entries before a chunk belongs to that chunk whole. The parts of
// any other row that spans chunks go by letter to the block in which it ends.
//
// The rows at a chunk's two ends come from a plan or from a search. Either happens while the kernel
// before still runs and the operands stream into L2, so it is a guess, which is checked while the
// gather is in flight. A wider b is taken a column at a time.
//
// Bound by latency, and then by the gather. Needs under 2^31 entries plus rows, and b's row stride
// below 2^31 bytes.
#include "kernels/common/async_copy.cuh"
#include "kernels/common/launch.cuh"
#include "kernels/common/mailbox.cuh"
#include "kernels/csr/epilogue.cuh"
#include "kernels/csr/exchange.cuh"
#include "kernels/csr/kernels.h"
#include "kernels/csr/warm.cuh"

namespace spmm::csr {
namespace {

// A multiprocessor holds so many threads. A product that takes at most half of them overlaps wholly
// with the one before, which saves a microsecond.
constexpr int kResidentThreads = 1280;
constexpr int kCheckedRows = 8;  // by a thread

struct Shape {
  int chunk;  // a multiple of kWorkStep
  int slack;
  int rows;
  int nnz;
  int chunks;
  int b_row_bytes;
  int out_row_bytes;
  int pointer_bytes;
  bool aligned;  // Problem::has_aligned_entries
};

// One end of a chunk.
struct Bound {
  int place;
  int row;     // that holds the place; M at the end of the line
  Local span;  // of that row, counted from the matrix's first entry

  __device__ int entry() const { return place - row; }
  __device__ int before() const { return entry() - span.begin; }
  __device__ bool is_right() const { return span.begin <= entry() && entry() <= span.end; }
};

template <typename T, typename Op, typename Index>
class Block {
 public:
  using Sums = Total<T, 1, Op>;

  struct Shared {
    int found[2];
    Sums open[kThreads / kWarp];  // at the end of each warp's stretch
  };

  __device__ Block(const Problem& p, const Shape& shape, const Mailbox& mailbox, Shared& shared,
                   char* dynamic)
      : p_(p),
        shape_(shape),
        mailbox_(mailbox),
        shared_(shared),
        exchanges_(reinterpret_cast<Exchange<Sums>*>(dynamic)),
        staged_(reinterpret_cast<uint32_t*>(exchanges_ + blockDim.x / kWarp)),
        a_(p, blockIdx.z),
        pointers_(a_.pointer_address(0)) {}

  __device__ void run(const Warming& warming) {
    const int warp = threadIdx.x / kWarp;
    const int place = blockIdx.x * shape_.chunk;
    Bound from{place};
    Bound to{place + min(shape_.chunk, shape_.nnz + shape_.rows - place)};
    if (threadIdx.x == blockDim.x - 1) {
      warming.start(blockIdx.x);
      mailbox_.prefetch(letter(blockIdx.x));
    }
    exchanges_[warp].ends[lane_index()] = {};
    const char* b = pinned(reinterpret_cast<const char*>(static_cast<const T*>(p_.b.data) +
                                                         blockIdx.z * p_.b.batch_stride +
                                                         blockIdx.y * p_.b.col_stride));
    const Cursor<T, Index> all = a_.template cursor<Index>();

    Gathered gathered;
    int origin;
    int finished;
#pragma unroll 1
    for (bool is_guess = true;; is_guess = false) {
      find(from, to, is_guess ? p_.plan.work_rows : nullptr);
      // The entries start early enough for any slack, and no row picks up those outside the chunk.
      origin = pinned(max(from.entry() - shape_.slack, 0) & -kPerLane);
      finished = pinned(min(max(to.row - from.row, 0), shape_.chunk));
      const int first = origin + threadIdx.x * kPerLane;
      const int left = pinned(first < to.entry() ? shape_.nnz - first : 0);
      const Cursor<T, Index> own{pinned(all.columns + first), pinned(all.values + first)};
      await_previous_kernel();
      admit_next_kernel();
      gather(gathered, own, left, b, from.row, finished);
      await_copies();
      __syncthreads();
      from.span = span_of(0);
      to.span = span_of(finished);
      if (!is_guess || (from.is_right() && to.is_right() && finished == to.row - from.row)) break;
    }

    // From here on, entries count from the origin.
    const auto cut = [&](const Bound& bound) {
      return (bound.before() <= shape_.slack ? bound.span.begin : bound.entry()) - origin;
    };
    const int capacity = blockDim.x * kPerLane;
    const int begin = min(max(cut(from), 0), capacity);
    const int end = min(cut(to), capacity);
    const int rows = finished + (to.before() > shape_.slack);
    const auto part_of = [&](int index) {
      const Local span = span_of(index);
      return Local{max(span.begin - origin, begin), min(span.end - origin, end)};
    };
    if (threadIdx.x == blockDim.x - 1) mark_end({0, begin});
#pragma unroll 1
    for (int index = threadIdx.x; index < rows; index += blockDim.x) mark_end(part_of(index));
    __syncthreads();

    Pack<Sums, kPerLane> products;
#pragma unroll
    for (int i = 0; i < kPerLane; ++i) {
      products.at[i] = {gathered.weights[i] * widen(gathered.elements[i])};
    }
    const Sums open = exchanges_[warp].scan(products, Sums::identity());
    if (lane_index() == 0) shared_.open[warp] = open;
    __syncthreads();

    const int has_head = finished > 0 && from.before() > shape_.slack;
    if (threadIdx.x == blockDim.x - 1 && rows > finished) {
      mailbox_.post(letter(blockIdx.x), total_of(part_of(finished)));
    }
    const Epilogue<T, 1> out(p_, blockIdx.z, blockIdx.y);
    if (p_.stores_plainly) {
      char* first = reinterpret_cast<char*>(out.first_row());
#pragma unroll 1
      for (int index = has_head + threadIdx.x; index < finished; index += blockDim.x) {
        store_streaming(offset(first, from.row + index, shape_.out_row_bytes),
                        total_of(part_of(index)).rounded());
      }
    } else {
#pragma unroll 1
      for (int index = has_head + threadIdx.x; index < finished; index += blockDim.x) {
        const Local part = part_of(index);
        const int length = part.end - part.begin;
        out.store(from.row + index, length > 0 ? total_of(part) : Sums::zero(), length);
      }
    }
    a_.report();
    if (has_head) finish_head(from, total_of(part_of(0)));
  }

 private:
  struct Gathered {
    Accumulator<T> weights[kPerLane];
    T elements[kPerLane];
  };

  __device__ int64_t letter(int chunk) const {
    return (int64_t{blockIdx.z} * gridDim.y + blockIdx.y) * shape_.chunks + chunk;
  }

  // The low word of a pointer is enough, as other blocks check the whole.
  __device__ const uint32_t* address_of(int row) const {
    return reinterpret_cast<const uint32_t*>(offset(pointers_, row, shape_.pointer_bytes));
  }

  __device__ int bounded(uint32_t pointer) const { return min(pointer, shape_.nnz); }

  // Of the chunk's row with that number.
  __device__ Local span_of(int index) const {
    return {bounded(staged_[index]), bounded(staged_[index + 1])};
  }

  // A warp narrows the rows 64-fold with each round of loads. What it reads may be stale, and so
  // stays out of L1.
  __device__ int search(int place) const {
    int row = 0;
#pragma unroll 1
    for (int later = shape_.rows; later > 0;) {
      const int step = (later + 2 * kWarp - 1) / (2 * kWarp);
      uint32_t starts[2];
#pragma unroll
      for (int i = 0; i < 2; ++i) {
        const int ahead = (lane_index() + i * kWarp + 1) * step;
        starts[i] = ~0u;
        if (ahead <= later) starts[i] = bounded(__ldcg(address_of(row + ahead))) + row + ahead;
      }
      const int passed = step * (__popc(__ballot_sync(kAllLanes, starts[0] <= place)) +
                                 __popc(__ballot_sync(kAllLanes, starts[1] <= place)));
      row += passed;
      later = min(step - 1, later - passed);
    }
    return row;
  }

  // The whole block calls this.
  __device__ void find(Bound& from, Bound& to, const int32_t* planned) const {
    if (threadIdx.x < 2 * kWarp) {
      const int place = threadIdx.x < kWarp ? from.place : to.place;
      const int row = place == shape_.nnz + shape_.rows ? shape_.rows
                      : planned == nullptr              ? search(place)
                                                        : __ldcg(planned + place / kWorkStep);
      if (lane_index() == 0) shared_.found[threadIdx.x / kWarp] = min(max(row, 0), shape_.rows);
    }
    __syncthreads();
    from.row = shared_.found[0];
    to.row = shared_.found[1];
  }

  // Starts the loads of this thread's entries, of which so many are left in the matrix, and of
  // their elements of b. The block also stages the pointers of the chunk's rows.
  __device__ void gather(Gathered& gathered, Cursor<T, Index> own, int left, const char* b,
                         int first_row, int finished) {
    Fetched<T, Index> fetched[kPerLane];
    if (shape_.aligned && left >= kPerLane) {
      own.fetch_aligned(fetched);
    } else {
      own.fetch(fetched, 1, left);
    }
#pragma unroll 1
    for (int index = threadIdx.x; index < finished + 2; index += blockDim.x) {
      copy_word_async(staged_ + index, address_of(min(first_row + index, shape_.rows)));
    }
    if (shape_.nnz == 0) return;  // b may have no row
    const int b_row_bytes = pinned(shape_.b_row_bytes);
#pragma unroll
    for (int i = 0; i < kPerLane; ++i) {
      const auto [column, weight] = a_.template entry<Op>(fetched[i]);
      gathered.weights[i] = weight;
      gathered.elements[i] = load_global<T>(offset(b, static_cast<uint32_t>(column), b_row_bytes));
    }
  }

  __device__ void mark_end(Local part) const {
    if (part.begin >= part.end) return;
    const unsigned last = part.end - 1;
    reinterpret_cast<uint8_t*>(exchanges_[last / kStretch].ends)[last % kStretch] = 1;
  }

  __device__ Sums total_of(Local part) const {
    if (part.begin >= part.end) return Sums::identity();
    int warp = (part.end - 1u) / kStretch;
    Sums sums = exchanges_[warp].total_of(part, warp * kStretch);
#pragma unroll 1
    for (; part.begin < warp * kStretch; --warp) sums.combine(shared_.open[warp - 1]);
    return sums;
  }

  // The whole block calls this. Every chunk from the first that cut the row has sent a letter.
  __device__ void finish_head(const Bound& from, Sums head) const {
    const int first = (from.span.begin + from.row + shape_.slack) / shape_.chunk;
    Sums sums = Sums::identity();
#pragma unroll 1
    for (int chunk = first + threadIdx.x; chunk < blockIdx.x; chunk += blockDim.x) {
      sums.combine(mailbox_.take<Sums>(letter(chunk)));
    }
    if (blockIdx.x - first > 1) sums.combine_block(1, reinterpret_cast<Sums*>(exchanges_));
    if (threadIdx.x != 0) return;
    sums.combine(head);
    Epilogue<T, 1>(p_, blockIdx.z, blockIdx.y).store(from.row, sums);
  }

  const Problem& p_;
  const Shape& shape_;
  const Mailbox& mailbox_;
  Shared& shared_;
  Exchange<Sums>* exchanges_;  // one for each warp
  uint32_t* staged_;           // [chunk + 2] pointers
  Matrix<T> a_;
  const char* pointers_;
};

// Extra blocks check all pointers, which the chunks may not cover if they are invalid.
template <typename T>
__device__ void check_pointers(const Problem& p, int block) {
  await_previous_kernel();
  admit_next_kernel();
  Matrix<T> a(p, blockIdx.z);
#pragma unroll 1
  for (int turn = 0; turn < kCheckedRows; turn += 4) {
    int64_t rows[4];
    Span spans[4];
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      rows[i] =
          min((int64_t{block} * kCheckedRows + turn + i) * blockDim.x + threadIdx.x, p.rows - 1);
      spans[i] = a.fetch_span(rows[i]);
    }
#pragma unroll
    for (int i = 0; i < 4; ++i) a.span(rows[i], spans[i]);
  }
  a.report();
}

template <typename T, typename Op, typename Index>
__global__ void __maxnreg__(sizeof(T) + sizeof(Index) > 8 ? 80 : 48)
    scan_kernel(const __grid_constant__ Problem p, const __grid_constant__ Shape shape,
                const __grid_constant__ Mailbox mailbox, const __grid_constant__ Warming warming) {
  extern __shared__ __align__(16) char exchanges[];
  __shared__ typename Block<T, Op, Index>::Shared shared;
  if (blockIdx.x >= shape.chunks) return check_pointers<T>(p, blockIdx.x - shape.chunks);
  Block<T, Op, Index>(p, shape, mailbox, shared, exchanges).run(warming);
}

}  // namespace

void launch_scan(const Problem& p, const Choice& choice, const Gpu& gpu, const Partials& partials,
                 cudaStream_t stream) {
  const int64_t bytes = element_bytes(p.dtype);
  const Shape shape{static_cast<int>(choice.chunk),
                    static_cast<int>((choice.threads - 1) * kPerLane - choice.chunk),
                    static_cast<int>(p.rows),
                    static_cast<int>(p.nnz),
                    static_cast<int>(partials.chunks),
                    static_cast<int>(p.b.row_stride * bytes),
                    static_cast<int>(p.out_row_stride * bytes),
                    p.crow.is_int64 ? 8 : 4,
                    p.has_aligned_entries()};
  const Warming warming = warming_of(p, partials.chunks);
  const dim3 grid(partials.chunks + ceil_div(p.rows, kCheckedRows * choice.threads), p.width,
                  p.batch);
  // Where it cannot overlap wholly, it leaves to L1 what its own blocks do not need.
  const int64_t most = kResidentThreads / choice.threads;
  const int64_t blocks = grid.x * p.width * p.batch;
  const int resident = 2 * blocks <= most * gpu.multiprocessors
                           ? most
                           : std::min(most, ceil_div(blocks, gpu.multiprocessors));
  dispatch_total(p.dtype, 1, p.reduce, [&]<typename T, int N, typename Op>(Type<Total<T, N, Op>>) {
    const int shared_bytes =
        choice.threads / kWarp * sizeof(Exchange<Total<T, 1, Op>>) + (choice.chunk + 2) * 4;
    const auto start = [&]<typename Index>(Index) {
      prefer_l1<scan_kernel<T, Op, Index>>(resident, shared_bytes, gpu);
      launch("the scan kernel", scan_kernel<T, Op, Index>, {grid, choice.threads, shared_bytes},
             stream, p, shape, Mailbox(partials.totals), warming);
    };
    p.col.is_int64 ? start(int64_t{}) : start(int32_t{});
  });
}

}  // namespace spmm::csr
