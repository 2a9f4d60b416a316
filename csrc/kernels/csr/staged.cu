// The staged kernel: equal shares of entries, whatever the rows look like.
//
// A block takes `chunk` consecutive entries, stages them in shared memory and marks those that end
// a row. Groups of `across` lanes lie side by side over a panel of columns, and each walks an equal
// run of the entries with several rows of b in flight, storing a row wherever one ends. Rows that
// span groups are finished by a segmented scan, rows that span blocks by the join kernel. Empty
// rows hold no entry, so they are dealt out apart, an equal number of rows to each block.
//
// Where a chunk's rows turn out even, its groups take whole rows instead. That needs no scan, and
// neighbouring rows move through b in step, so that L1 serves more of a banded matrix's gather.
//
// Where the longest row is known and short, chunks overlap by that much. Each row then lies whole
// in the chunk where it begins, and the join kernel is not needed.
//
// Bound by the level of the memory hierarchy that serves the gather from b.
// Needs M and K below 2^31, and row strides below 2^31 bytes.
#include <algorithm>

#include "kernels/common/launch.cuh"
#include "kernels/csr/epilogue.cuh"
#include "kernels/csr/kernels.h"
#include "kernels/csr/stage.cuh"
#include "kernels/csr/warm.cuh"

namespace spmm::csr {
namespace {

constexpr int kWarps = kThreads / kWarp;
constexpr int kLogThreads = 8;
static_assert(1 << kLogThreads == kThreads);
constexpr int kMaxRowsPerBlock = 2048;  // that a block checks for being empty; an estimate

struct Shape {
  int chunk;
  int stride;  // entries from the start of one chunk to that of the next
  int run;     // entries per group
  int log_across;
  int panels;
  int vectors;
  int rows_per_block;
  int b_row_bytes;
  int out_row_bytes;
  bool aligned;  // Problem::has_aligned_entries
};

// Which epilogue the inner loop stores through. kRagged is a plain sum into unaligned rows.
enum class Stores { kPlain, kRagged, kLight, kGeneral };

template <typename T, int N, typename Op, Stores kStores>
struct Block {
  using Sums = Total<T, N, Op>;

  static constexpr bool kPlain = kStores == Stores::kPlain;

  // Rows of b in flight per lane. Eight beat four by 5% on the real set, where registers allow.
  static constexpr int kInFlight =
      kPlain || (kStores != Stores::kGeneral && sizeof(T) == 4) ? 8 : 4;
  // Whether a row's end is a branch. Predication is 5% faster in float32, and 10% slower in
  // float64.
  static constexpr bool kBranches = !kPlain || std::is_same_v<T, double>;

  struct Shared {
    Stage stage;
    bool warp_ends_row[kWarps];
    Sums heads[kThreads];
  };

  const Problem& p;
  const Shape& shape;
  const Partials& partials;
  Shared& shared;
  // After the lines come [2][kWarps][across] tails: panels alternate, to need one barrier each.
  Line<T>* lines;

  static int dynamic_bytes(const Shape& shape) {
    return sizeof(Line<T>) * (shape.chunk / 32) + sizeof(Sums) * (2 * kWarps << shape.log_across);
  }

  __device__ int across() const { return 1 << shape.log_across; }

  __device__ int vector_of(int panel, int thread) const {
    return (panel << shape.log_across) + (thread & (across() - 1));
  }

  __device__ auto epilogue(int vector) const {
    constexpr bool kAnyOrder = kStores == Stores::kRagged || kStores == Stores::kGeneral;
    return Epilogue<T, N, kPlain, kAnyOrder>(p, blockIdx.z, vector * N);
  }

  __device__ const char* column_of_b(int vector) const {
    const int64_t column = vector * (N > 1 ? N : p.b.col_stride);
    return pinned(reinterpret_cast<const char*>(static_cast<const T*>(p.b.data) +
                                                blockIdx.z * p.b.batch_stride + column));
  }

  __device__ Span own_rows() const {
    const int64_t first = int64_t{blockIdx.x} * shape.rows_per_block;
    return {first, min(first + shape.rows_per_block, p.rows)};
  }

  // Checks this block's share of the row pointers, and writes the empty rows among them.
  // `fetched` is the span of this thread's first row.
  __device__ void write_empty_rows(Matrix<T>& a, Span fetched) const {
    const Span rows = own_rows();
    const int lane = lane_index();
#pragma unroll 1
    for (int64_t row = rows.begin + threadIdx.x; row - lane < rows.end; row += kThreads) {
      const bool empty = row < rows.end && a.span(row, fetched).length() == 0;
      if (row + kThreads < rows.end) fetched = a.fetch_span(row + kThreads);
      const unsigned empties = __ballot_sync(kAllLanes, empty);
      if (empties == 0) continue;
#pragma unroll 1
      for (int panel = blockIdx.y; panel < shape.panels; panel += gridDim.y) {
        const auto out = epilogue(vector_of(panel, lane));
#pragma unroll 1
        for (int i = lane >> shape.log_across; i < kWarp; i += kWarp >> shape.log_across) {
          if (empties >> i & 1) out.store(row - lane + i, Sums::zero(), 0);
        }
      }
    }
  }

  // The first entry of this group's run that ends a row, or -1. That row is the group's head: it
  // may have begun in an earlier run, so it cannot be stored from the loop.
  __device__ int find_head() const {
    const int begin = (threadIdx.x >> shape.log_across) * shape.run;
#pragma unroll 1
    for (int at = begin; at < begin + shape.run; at = (at | 31) + 1) {
      const unsigned ends = lines[at >> 5].ends >> (at & 31);
      if (ends == 0) continue;
      const int entry = at + __ffs(ends) - 1;
      return entry < begin + shape.run ? entry : -1;
    }
    return -1;
  }

  // Returns the group's tail: its total for the row that is still open at the end of the run.
  __device__ Sums walk_run(int panel, int head) const {
    const int thread = fresh_thread_index();
    const int vector = vector_of(panel, thread);
    const bool in_range = vector < shape.vectors;
    const auto out = epilogue(vector);
    char* plain_out = pinned(reinterpret_cast<char*>(out.first_row()));
    Sums* own_head = pinned_shared(shared.heads + thread);
    const Line<T>* own_lines = pinned_shared(lines);

    // Lanes past the last column read the panel's first, and store nothing.
    const char* b = column_of_b(in_range ? vector : vector_of(panel, 0));

    // The whole warp takes as many steps as its first group needs.
    const int begin = (thread >> shape.log_across) * shape.run;
    const int warp_begin = ((thread & -kWarp) >> shape.log_across) * shape.run;
    const int end = pinned(begin + min(shape.run, shared.stage.count - warp_begin));
    const LightEpilogue<T, N> light(p, blockIdx.z, (in_range ? vector : 0) * N);
    const unsigned present = kStores == Stores::kRagged ? pinned(out.present()) : 0;
    const int step_bytes = kStores == Stores::kRagged ? pinned(out.step() * sizeof(T)) : 0;
    int last_end = 0;
    Sums sums = Sums::identity();
#pragma unroll 1
    for (int first = begin; first < end; first += kInFlight) {
      const Line<T>& line = own_lines[first >> 5];
      const int at = first & 31;
      const int b_row_bytes = pinned(shape.b_row_bytes);
      const int out_row_bytes = pinned(shape.out_row_bytes);
      const auto columns = *reinterpret_cast<const Pack<uint32_t, kInFlight>*>(line.columns + at);
      Pack<T, N> gathered[kInFlight];
#pragma unroll
      for (int i = 0; i < kInFlight; ++i) {
        gathered[i] = load_global<Pack<T, N>>(offset(b, columns.at[i], b_row_bytes));
      }
      const unsigned ends = line.ends >> at;
#pragma unroll
      for (int quad = 0; quad < kInFlight; quad += 4) {
        const auto weights = line.four_weights(at + quad);
        if constexpr (kBranches) {
#pragma unroll
          for (int i = 0; i < 4; ++i) {
            sums.accumulate(weights.at[i], gathered[quad + i]);
            if (!(ends >> (quad + i) & 1)) continue;
            const int entry = first + quad + i;
            const uint32_t row = line.rows[at + quad + i];
            if (entry == head) *own_head = sums;
            if constexpr (kStores == Stores::kGeneral) {
              if (entry != head) epilogue(pinned(vector)).store(row, sums, entry - last_end);
            } else if constexpr (kStores == Stores::kRagged) {
              char* target = offset(plain_out, row, pinned(shape.out_row_bytes));
              const Pack<T, N> rounded = sums.rounded();
#pragma unroll
              for (int j = 0; j < N; ++j, target += step_bytes) {
                if (entry != head && present >> j & 1) store_streaming(target, rounded.at[j]);
              }
            } else if (entry != head && in_range) {
              store_streaming(offset(plain_out, row, pinned(shape.out_row_bytes)),
                              kPlain ? sums.rounded() : light.finished(sums, entry - last_end));
            }
            last_end = entry;
            sums = Sums::identity();
          }
        } else if (!__any_sync(kAllLanes, ends >> quad & 15)) {
#pragma unroll
          for (int i = 0; i < 4; ++i) sums.accumulate(weights.at[i], gathered[quad + i]);
        } else {
          const auto rows = *reinterpret_cast<const Pack<uint32_t, 4>*>(line.rows + at + quad);
          const unsigned head_bit = shift_left(1, head - first - quad);
          const unsigned store_bits = in_range ? ends >> quad & ~head_bit : 0;
#pragma unroll
          for (int i = 0; i < 4; ++i) {
            sums.accumulate(weights.at[i], gathered[quad + i]);
            if (head_bit >> i & 1) *own_head = sums;
            char* target = offset(plain_out, rows.at[i], out_row_bytes);
            if (store_bits >> i & 1) store_streaming(target, sums.rounded());
            if (ends >> (quad + i) & 1) sums = Sums::identity();
          }
        }
      }
    }
    return sums;
  }

  // Completes each group's head from the tails of the groups before it.
  __device__ void finish_heads(int panel, int parity, int head, Sums tail) const {
    const int thread = fresh_thread_index();
    const int lane = thread % kWarp;
    const int warp = thread / kWarp;
    const int group_lane = lane & -across();
    const int vector = vector_of(panel, thread);

    // Scan the tails within the warp; a group that ends a row starts a new segment.
    const unsigned enders = __ballot_sync(kAllLanes, head >= 0);
    const unsigned enders_before = enders & ((1u << group_lane) - 1);
    const int segment = head >= 0 ? group_lane : max(32 - __clz(enders_before) - across(), 0);
#pragma unroll 1
    for (int step = across(); step < kWarp; step *= 2) {
      const Sums earlier = tail.from_below(step);
      if (lane - step >= segment) tail.combine(earlier);
    }
    const Sums carried = tail.from_below(across());

    Sums* warp_tails = reinterpret_cast<Sums*>(lines + shape.chunk / 32) +
                       (parity * kWarps << shape.log_across) + (lane - group_lane);
    if (lane >= kWarp - across()) warp_tails[warp << shape.log_across] = tail;
    __syncthreads();
    if (vector >= shape.vectors) return;

    // Adds what earlier warps hold of the same row, and says whether it began in one of them.
    const auto reach_back = [&](Sums& sums) {
#pragma unroll 1
      for (int other = warp - 1; other >= 0; --other) {
        sums.combine(warp_tails[other << shape.log_across]);
        if (shared.warp_ends_row[other]) return true;
      }
      return false;
    };
    if (head >= 0) {
      Sums sums = shared.heads[thread];
      if (group_lane > 0) sums.combine(carried);
      if (enders_before != 0 || reach_back(sums) || !shared.stage.starts_open) {
        epilogue(vector).store(lines[head >> 5].rows[head & 31], sums);
      } else {
        partials.head<Sums>(blockIdx.z, blockIdx.x)[vector] = sums;
      }
    }
    if (thread >= kThreads - across()) {
      if (enders == 0) reach_back(tail);
      partials.tail<Sums>(blockIdx.z, blockIdx.x)[vector] = tail;
    }
  }

  // Whether groups that take whole rows would finish before groups that take equal runs. The costs
  // are estimated counts of instructions: a whole row takes 9 for each entry (and for 5 more, as it
  // is read in aligned fours) plus 80, and a run 14 for each entry plus 250.
  __device__ bool rows_are_even() const {
    const Stage& stage = shared.stage;
    const int rounds = ((stage.last_row - stage.first_row) >> (kLogThreads - shape.log_across)) + 1;
    return rounds <= shape.run && rounds * (9 * (stage.longest + 5) + 80) < 14 * shape.run + 250;
  }

  // The total of the staged entries from `begin` to `end`, read in aligned fours.
  __device__ Sums walk_row(const char* b, int begin, int end) const {
    const Line<T>* own_lines = pinned_shared(lines);
    Sums sums = Sums::identity();
#pragma unroll 1
    for (int first = begin & -4; first < end; first += kInFlight) {
      const int b_row_bytes = pinned(shape.b_row_bytes);
      const unsigned present = (shift_left(1, end - first) - 1) & ~0u << max(begin - first, 0);
      Pack<T, N> gathered[kInFlight];
      Pack<Accumulator<T>, 4> weights[kInFlight / 4];
#pragma unroll
      for (int quad = 0; quad < kInFlight; quad += 4) {
        const int at = quad == 0 || first + quad < end ? first + quad : first;
        const Line<T>& line = own_lines[at >> 5];
        const auto columns = line.four_columns(at & 31);
        weights[quad / 4] = line.four_weights(at & 31);
#pragma unroll
        for (int i = 0; i < 4; ++i) {
          gathered[quad + i] = load_global<Pack<T, N>>(offset(b, columns.at[i], b_row_bytes));
        }
      }
#pragma unroll
      for (int i = 0; i < kInFlight; ++i) {
        if (present >> i & 1) sums.accumulate(weights[i / 4].at[i % 4], gathered[i]);
      }
    }
    return sums;
  }

  __device__ void take_whole_rows(int panel) const {
    const int thread = fresh_thread_index();
    const int vector = vector_of(panel, thread);
    if (vector >= shape.vectors) return;
    const char* b = column_of_b(vector);
    const Stage& stage = shared.stage;
#pragma unroll 1
    for (int row = stage.first_row + (thread >> shape.log_across); row <= stage.last_row;
         row += kThreads >> shape.log_across) {
      const Span span = Matrix<T>(p, blockIdx.z).fetch_span(row);
      const auto within = [&](int64_t position) {
        const int64_t staged = position - int64_t{blockIdx.x} * shape.stride;
        return pinned(static_cast<int>(max(min(staged, int64_t{stage.count + 1}), int64_t{-1})));
      };
      const int begin = within(span.begin);
      const int end = within(span.end);
      if (begin >= end) continue;
      const Sums sums = walk_row(b, max(begin, 0), min(end, stage.count));
      const int own_vector = vector_of(panel, fresh_thread_index());
      if (end > stage.count) {
        partials.tail<Sums>(blockIdx.z, blockIdx.x)[own_vector] = sums;
      } else if (begin < 0) {
        partials.head<Sums>(blockIdx.z, blockIdx.x)[own_vector] = sums;
      } else {
        epilogue(own_vector).store(row, sums, end - begin);
      }
    }
  }

  // With overlapping chunks, no row is cut unless the indices were overwritten since the longest
  // row was measured. No join kernel follows, so the block walks all of such a row by itself.
  __device__ void take_cut_row() const {
    Matrix<T> a(p, blockIdx.z);
    const Span span = a.span(shared.stage.last_row);
#pragma unroll 1
    for (int panel = blockIdx.y; panel < shape.panels; panel += gridDim.y) {
      const int vector = vector_of(panel, threadIdx.x);
      if (threadIdx.x >= across() || vector >= shape.vectors) return;
      Sums sums = Sums::identity();
#pragma unroll 1
      for (int64_t at = span.begin; at < span.end; ++at) {
        const auto [column, weight] = a.template entry_at<Op>(at);
        const char* row_of_b = column_of_b(vector) + column * shape.b_row_bytes;
        sums.accumulate(weight, load_global<Pack<T, N>>(row_of_b));
      }
      epilogue(vector).store(shared.stage.last_row, sums);
    }
  }

  __device__ void run() const {
    Matrix<T> a(p, blockIdx.z);
    const Span rows = own_rows();
    const Span fetched =
        rows.begin + threadIdx.x < rows.end ? a.fetch_span(rows.begin + threadIdx.x) : Span{};
    const int64_t first_entry = int64_t{blockIdx.x} * shape.stride;
    const Span entries{first_entry, min(first_entry + shape.chunk, p.nnz)};
    if (entries.length() > 0)
      fill_stage<Op>(a, entries, shape.chunk, shape.stride, shape.aligned, shared.stage, lines);
    write_empty_rows(a, fetched);
    __syncthreads();
    a.report();
    if (entries.length() <= 0) return;

    if (threadIdx.x == 0 && blockIdx.y == 0) {
      partials.split_rows[blockIdx.z * partials.chunks + blockIdx.x] = shared.stage.split;
    }
    if (shape.stride != shape.chunk && shared.stage.is_cut) take_cut_row();
    if (rows_are_even()) {
#pragma unroll 1
      for (int panel = blockIdx.y; panel < shape.panels; panel += gridDim.y) take_whole_rows(panel);
      return;
    }
    const int head = find_head();
    const bool ends_row = __any_sync(kAllLanes, head >= 0);
    if (threadIdx.x % kWarp == 0) shared.warp_ends_row[threadIdx.x / kWarp] = ends_row;
#pragma unroll 1
    for (int panel = blockIdx.y, parity = 0; panel < shape.panels;
         panel += gridDim.y, parity ^= 1) {
      finish_heads(panel, parity, head, walk_run(panel, head));
    }
  }
};

template <typename Work, typename T>
__global__ void __launch_bounds__(kThreads, kStagedBlocks)
    staged_kernel(const __grid_constant__ Problem p, const __grid_constant__ Shape shape,
                  const __grid_constant__ Partials partials, Fallback fallback,
                  const __grid_constant__ Warming warming) {
  extern __shared__ __align__(16) char lines[];
  __shared__ typename Work::Shared shared;
  if (threadIdx.x == kThreads - 1 && blockIdx.y == 0) warming.start(blockIdx.x);
  await_previous_kernel();
  admit_next_kernel();
  if (fallback != nullptr && *fallback == 0) return;
  Work{p, shape, partials, shared, reinterpret_cast<Line<T>*>(lines)}.run();
}

}  // namespace

void launch_staged(const Problem& p, const Choice& choice, const Gpu& gpu, const Partials& partials,
                   Fallback fallback, cudaStream_t stream) {
  // Rows that must be empty get a thread each, as far as one wave of blocks allows.
  const int64_t for_empty =
      std::min<int64_t>((p.rows - p.nnz) / kThreads, gpu.multiprocessors * kStagedBlocks);
  const int64_t blocks = std::max({partials.chunks, ceil_div(p.rows, kMaxRowsPerBlock), for_empty});
  Shape shape{};
  shape.chunk = static_cast<int>(choice.chunk);
  shape.stride = static_cast<int>(choice.chunk - choice.overlap);
  shape.run = shape.chunk / (kThreads / choice.across);
  shape.log_across = __builtin_ctz(choice.across);
  shape.vectors = static_cast<int>(partials.vectors);
  shape.panels = static_cast<int>(ceil_div(shape.vectors, choice.across));
  shape.rows_per_block = static_cast<int>(ceil_div(p.rows, blocks));
  shape.b_row_bytes = static_cast<int>(p.b.row_stride * element_bytes(p.dtype));
  shape.out_row_bytes = static_cast<int>(p.out_row_stride * element_bytes(p.dtype));
  shape.aligned = p.has_aligned_entries();
  const dim3 grid(blocks, ceil_div(shape.panels, choice.passes), p.batch);

  dispatch_total(
      p.dtype, choice.vector, p.reduce, [&]<typename T, int N, typename Op>(Type<Total<T, N, Op>>) {
        const auto start = [&]<typename Work>(Type<Work>) {
          const int bytes = Work::dynamic_bytes(shape);
          prefer_l1<staged_kernel<Work, T>>(kStagedBlocks, bytes + sizeof(typename Work::Shared),
                                            gpu);
          launch("the staged kernel", staged_kernel<Work, T>, {grid, kThreads, bytes}, stream, p,
                 shape, partials, fallback,
                 warming_of(p, std::min<int64_t>(blocks, gpu.multiprocessors * kStagedBlocks),
                            kMostWarmedInPassing));
        };
        if constexpr (std::is_same_v<Op, Sum>) {
          if (p.stores_plainly) return start(Type<Block<T, N, Op, Stores::kPlain>>{});
        }
        if constexpr (std::is_same_v<Op, Sum> && N > 1) {
          if (p.is_plain_sum() && p.out_col_stride == 1)
            return start(Type<Block<T, N, Op, Stores::kRagged>>{});
        }
        if constexpr (N > 1) {
          if (has_light_epilogue(p, N)) return start(Type<Block<T, N, Op, Stores::kLight>>{});
        }
        start(Type<Block<T, N, Op, Stores::kGeneral>>{});
      });
}

}  // namespace spmm::csr
