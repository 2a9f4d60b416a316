// The panel kernel: cache blocking for a wide b with few rows.
//
// A tile is up to 1024 rows of the output by 128 bytes, held in registers, a row to a lane. The
// matching panel of b streams through a ring of three buffers in shared memory, one filling while
// two are read, and persistent blocks carry that stream from tile to tile. For each entry a lane
// reads all eight vectors of a row of b. Lane l starts at vector l % 8, so the eight lanes that are
// served together meet no bank conflict whatever rows they want, and no entry is ever broadcast.
//
// Bound by shared memory: one clock per entry or gap.
// Needs `a` packed by panel_pack.cu, and rows of b that are aligned, whole vectors.
#include <algorithm>

#include "kernels/common/async_copy.cuh"
#include "kernels/common/launch.cuh"
#include "kernels/csr/epilogue.cuh"
#include "kernels/csr/panel_layout.cuh"

namespace spmm::csr {
namespace {

constexpr int kVectors = kPanelBytes / kVectorBytes;

struct Tile {
  int item;
  int panel;
  int row_block;
};

// Row blocks vary fastest, so that the blocks which run together share panels of b in L2.
struct Tiling {
  unsigned row_blocks;
  unsigned panels;
  unsigned tiles;
  int b_row_bytes;

  __device__ Tile tile(unsigned index) const {
    const unsigned panel = index / row_blocks;
    return {static_cast<int>(panel / panels), static_cast<int>(panel % panels),
            static_cast<int>(index % row_blocks)};
  }
};

// Streams this block's panels of b, phase after phase and tile after tile, into the ring.
template <typename T>
struct Filler {
  const Problem& p;
  const PanelShape& shape;
  const Tiling& tiling;
  unsigned index = blockIdx.x;
  int phase = 0;
  const char* source = nullptr;

  __device__ void start_next(char* buffer) {
    if (index >= tiling.tiles) return;
    const int thread = fresh_thread_index();
    if (phase == 0) {
      // Columns past the last get a copy of the panel's first vector; they are never stored.
      const Tile tile = tiling.tile(index);
      const int first = tile.panel * kVectors * kVector<T>;
      const int column = first + thread % kVectors * kVector<T>;
      source = reinterpret_cast<const char*>(static_cast<const T*>(p.b.data) +
                                             tile.item * p.b.batch_stride +
                                             (column < p.width ? column : first));
    }
    const int first = phase * shape.phase_rows;
    const int end = min(first + shape.phase_rows, static_cast<int>(p.inner));
    buffer += thread * kVectorBytes;
#pragma unroll 1
    for (int row = first + thread / kVectors; row < end; row += blockDim.x / kVectors) {
      copy_vector_async(buffer, offset(source, row, pinned(tiling.b_row_bytes)));
      buffer += blockDim.x * kVectorBytes;
    }
    if (++phase < shape.phases) return;
    phase = 0;
    index += gridDim.x;
  }
};

// Whether any slice did not fit. Block 0 also tells the fallback.
__device__ bool overflowed(const Problem& p, const PanelShape& shape, const PanelLayout& layout) {
  bool any = false;
  for (int64_t slice = threadIdx.x; slice * kWarp < p.rows; slice += blockDim.x) {
    any |= layout.steps[slice * shape.phases] < 0;
  }
  any = __syncthreads_or(any);
  if (blockIdx.x == 0 && threadIdx.x == 0) *layout.overflowed = any;
  return any;
}

// On entry sums[j] of lane l holds vector j ^ l of row l, counting both within eight lanes. On
// return it holds vector l of row j, or for a column-major result vector j of row l, so that
// neighbouring lanes store neighbouring elements.
template <typename Sums>
__device__ void untwist(Sums (&sums)[kVectors], bool column_major) {
  const int lane = fresh_thread_index() % kWarp;
  if (!column_major) {
#pragma unroll
    for (int j = 1; j < kVectors; ++j) sums[j] = sums[j].from_lane(lane ^ j);
  }
#pragma unroll
  for (int bit = 1; bit < kVectors; bit *= 2) {
#pragma unroll
    for (int j = 0; j < kVectors; ++j) {
      if (j & bit) continue;
      const Sums low = sums[j];
      const Sums high = sums[j | bit];
      sums[j] = lane & bit ? high : low;
      sums[j | bit] = lane & bit ? low : high;
    }
  }
}

template <typename T, typename Op>
__global__ void __launch_bounds__(max_panel_threads(sizeof(T)), 1)
    panel_kernel(const __grid_constant__ Problem p, const __grid_constant__ PanelShape shape,
                 const __grid_constant__ PanelLayout layout,
                 const __grid_constant__ Tiling tiling) {
  constexpr int N = kVector<T>;
  using Sums = Total<T, N, Op>;
  using Entry = PanelEntry<T>;
  extern __shared__ __align__(kPanelBytes) char buffers[];
  await_previous_kernel();
  admit_next_kernel();
  if (layout.overflowed != nullptr && overflowed(p, shape, layout)) return;

  const int buffer_bytes = shape.phase_rows * kPanelBytes;
  const int ring_bytes = kPanelBuffers * buffer_bytes;
  int buffer = 0;  // the byte offset of this phase's
  Filler<T> filler{p, shape, tiling};
#pragma unroll 1
  for (int i = 0; i < kPanelBuffers - 1; ++i) filler.start_next(buffers + i * buffer_bytes);

#pragma unroll 1
  for (unsigned index = blockIdx.x; index < tiling.tiles; index += gridDim.x) {
    const int first_row =
        tiling.tile(index).row_block * blockDim.x + (fresh_thread_index() & -kWarp);
    // Warps without rows only help to fill; they look at the first slice and take no step.
    const bool has_rows = first_row < p.rows;
    const int slice = has_rows ? first_row / kWarp : 0;
    const Entry* next = slice_entries<T>(layout, shape, slice) + fresh_thread_index() % kWarp;
    Entry entry = load_once<Entry>(next);
    Sums sums[kVectors];
#pragma unroll
    for (int j = 0; j < kVectors; ++j) sums[j] = Sums::identity();

#pragma unroll 1
    for (int phase = 0; phase < shape.phases; ++phase) {
      int left = has_rows ? layout.steps[int64_t{slice} * shape.phases + phase] : 0;
      // A layout that was packed earlier may be corrupt, so steps and offsets are kept in bounds.
      const auto taken =
          static_cast<int>((next - slice_entries<T>(layout, shape, pinned(slice))) >> 5);
      left = min(left, static_cast<int>(shape.capacity) - taken);
      await_copies();
      __syncthreads();  // this buffer and the next are full, and every warp has left the last
      filler.start_next(buffers + (buffer == 0 ? ring_bytes : buffer) - buffer_bytes);

      const int own = pinned(buffer + fresh_thread_index() % kVectors * kVectorBytes);
      const int ring = pinned(static_cast<int>(__cvta_generic_to_shared(buffers)));
#pragma unroll 1
      for (; left > 0; --left) {
        const Entry current = entry;
        next += kWarp;
        entry = load_once<Entry>(next);
        if (current.offset == Entry::kGap) continue;
        const uint32_t unwrapped = own + (current.offset & -kPanelBytes);
        const uint32_t first =
            ring + min(min(unwrapped, unwrapped - ring_bytes), ring_bytes - kVectorBytes);
#pragma unroll
        for (int j = 0; j < kVectors; ++j) {
          const void* vector = __cvta_shared_to_generic(first ^ j * kVectorBytes);
          sums[j].accumulate(current.weight, load<Pack<T, N>>(vector));
        }
      }
      buffer = buffer + buffer_bytes == ring_bytes ? 0 : buffer + buffer_bytes;
    }

    const Tile tile = tiling.tile(pinned(static_cast<int>(index)));
    const int turn = fresh_thread_index() % kVectors;
    const int row = tile.row_block * blockDim.x + fresh_thread_index();
    if constexpr (!std::is_same_v<Op, Sum>) {
      if (row < p.rows && Matrix<T>(p, 0).fetch_span(row).length() == 0) {
#pragma unroll
        for (int j = 0; j < kVectors; ++j) sums[j] = Sums::zero();
      }
    }
    const bool column_major = p.out_col_stride != 1;
    untwist(sums, column_major);
    if (p.stores_plainly) {
      const Epilogue<T, N, true> out(p, tile.item, (tile.panel * kVectors + turn) * N);
#pragma unroll
      for (int j = 0; j < kVectors; ++j) {
        if (row - turn + j < p.rows) out.store(row - turn + j, sums[j]);
      }
      continue;
    }
#pragma unroll 1
    for (int j = 0; j < kVectors; ++j) {
      const int own_row = column_major ? row : row - turn + j;
      const int vector = tile.panel * kVectors + (column_major ? j : turn);
      if (own_row < p.rows) Epilogue<T, N>(p, tile.item, vector * N).store(own_row, sums[0]);
#pragma unroll
      for (int i = 1; i < kVectors; ++i) sums[i - 1] = sums[i];  // keeps them in registers
    }
  }
}

}  // namespace

void launch_panel(const Problem& p, const PanelShape& shape, const PanelLayout& layout,
                  const Gpu& gpu, cudaStream_t stream) {
  Tiling tiling{};
  tiling.row_blocks = ceil_div(p.rows, shape.threads);
  tiling.panels = ceil_div(p.width * element_bytes(p.dtype), kPanelBytes);
  tiling.tiles = tiling.row_blocks * tiling.panels * p.batch;
  tiling.b_row_bytes = p.b.row_stride * element_bytes(p.dtype);
  const dim3 grid(std::min<int64_t>(tiling.tiles, gpu.multiprocessors));
  dispatch_total(p.dtype, vector_elements(p.dtype), p.reduce,
                 [&]<typename T, int N, typename Op>(Type<Total<T, N, Op>>) {
                   reserve_shared(panel_kernel<T, Op>, gpu.shared_bytes);
                   launch("the panel kernel", panel_kernel<T, Op>,
                          {grid, shape.threads, kPanelBuffers * shape.phase_rows * kPanelBytes},
                          stream, p, shape, layout, tiling);
                 });
}

}  // namespace spmm::csr
