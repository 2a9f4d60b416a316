// The panel kernel: cache blocking for a wide b with few rows.
//
// A block computes one region at a time: up to 1024 rows of the output by 128 bytes, held in
// registers, a row to a lane. The matching panel of b streams through shared memory
// (panel_ring.cuh) under persistent blocks. For each entry a lane reads all eight vectors of a row
// of b. Lane l starts at vector l % 8, so the eight lanes that are served together meet no bank
// conflict whatever rows they want, and no entry is ever broadcast.
//
// Bound by shared memory, at a clock per entry or gap; in half precision, by widening b.
// Needs `a` packed by panel_pack.cu, and rows of b that are aligned, whole vectors.
#include <algorithm>

#include "kernels/common/launch.cuh"
#include "kernels/csr/epilogue.cuh"
#include "kernels/csr/panel_layout.cuh"
#include "kernels/csr/panel_ring.cuh"

namespace spmm::csr {
namespace {

constexpr int kVectors = kPanelVectors;

// Whether any slice did not fit. Block 0 also tells the fallback.
template <typename T>
__device__ bool overflowed(const Problem& p, const PanelShape& shape, const PanelLayout& layout) {
  bool any = false;
  for (int64_t slice = threadIdx.x; slice * kWarp < p.rows; slice += blockDim.x) {
    any |= PanelSlice<T>{layout, shape, slice}.step_counts()[0] < 0;
  }
  any = __syncthreads_or(any);
  if (blockIdx.x == 0 && threadIdx.x == 0) *layout.overflowed = any;
  return any;
}

// On entry sums[j] of lane l holds vector j ^ l of row l, counting both within eight lanes. On
// return it holds vector l of row j, or for a column-major result vector j of row l, so that
// neighbouring lanes store neighbouring elements.
template <typename Vector>
__device__ void untwist(Vector (&sums)[kVectors], bool column_major) {
  const int lane = fresh_thread_index() % kWarp;
  if (!column_major) {
#pragma unroll
    for (int j = 1; j < kVectors; ++j) {
      auto words = same_bits<Pack<uint32_t, sizeof(Vector) / 4>>(sums[j]);
#pragma unroll
      for (uint32_t& word : words.at) word = __shfl_xor_sync(kAllLanes, word, j);
      sums[j] = same_bits<Vector>(words);
    }
  }
  exchange_by_bits(sums, lane);
}

// Whether the panel needs only what linear layers use: whole panels of a column-major sum, a bias
// for each row, and ReLU.
template <typename T>
__device__ bool stores_as_linear(const Problem& p, int panel) {
  return p.out_col_stride != 1 && p.reduce == Reduce::kSum && p.alpha == 1 &&
         (p.input.data == nullptr || (p.input.col_stride == 0 && p.beta == 1)) &&
         p.activation != Activation::kGelu && (panel + 1) * kVectors * kVector<T> <= p.width;
}

template <typename T, typename Sums>
__device__ void store_as_linear(const Problem& p, PanelRegion region, int row,
                                Sums (&sums)[kVectors]) {
  Accumulator<T> bias = 0;
  if (p.input.data != nullptr) {
    bias = widen(static_cast<const T*>(
        p.input.data)[region.item * p.input.batch_stride + row * p.input.row_stride]);
  }
  T* target = static_cast<T*>(p.out) + region.item * p.out_batch_stride + row * p.out_row_stride +
              region.panel * kVectors * kVector<T> * p.out_col_stride;
#pragma unroll
  for (int i = 0; i < kVectors * kVector<T>; ++i) {
    const Accumulator<T> value = sums[i / kVector<T>].values.at[i % kVector<T>] + bias;
    store_streaming(target, narrow<T>(p.activation == Activation::kRelu ? relu(value) : value));
    target = pinned(target + p.out_col_stride);
  }
}

// Stores a warp's rows of a region; `row` is the one that this lane summed. Every lane of the warp
// must call this.
template <typename T, int N, typename Op>
__device__ void store(const Problem& p, PanelRegion region, int row,
                      Total<T, N, Op> (&sums)[kVectors]) {
  if constexpr (!std::is_same_v<Op, Sum>) {
    if (row < p.rows && Matrix<T>(p, 0).fetch_span(row).length() == 0) {
#pragma unroll
      for (int j = 0; j < kVectors; ++j) sums[j] = Total<T, N, Op>::zero();
    }
  }
  const bool column_major = p.out_col_stride != 1;
  const int turn = fresh_thread_index() % kVectors;
  if (std::is_same_v<Op, Sum> && p.stores_plainly) {
    uint4 rounded[kVectors];
#pragma unroll
    for (int j = 0; j < kVectors; ++j) rounded[j] = same_bits<uint4>(sums[j].rounded());
    untwist(rounded, false);
    const int column = (region.panel * kVectors + turn) * N;
    T* first = Epilogue<T, N, true>(p, region.item, column).first_row();
#pragma unroll
    for (int j = 0; j < kVectors; ++j) {
      const int own_row = __shfl_sync(kAllLanes, row, j, kVectors);
      if (own_row < p.rows && column < p.width) {
        store_streaming(first + own_row * p.out_row_stride, rounded[j]);
      }
    }
    return;
  }
  untwist(sums, column_major);
  if (std::is_same_v<Op, Sum> && stores_as_linear<T>(p, region.panel)) {
    if (row < p.rows) store_as_linear<T>(p, region, row, sums);
  } else {
#pragma unroll 1
    for (int j = 0; j < kVectors; ++j) {
      const int own_row = __shfl_sync(kAllLanes, row, column_major ? turn : j, kVectors);
      const int vector = region.panel * kVectors + (column_major ? j : turn);
      if (own_row < p.rows) {
        Epilogue<T, N, false, true>(p, region.item, vector * N).store(own_row, sums[0]);
      }
#pragma unroll
      for (int i = 1; i < kVectors; ++i) sums[i - 1] = sums[i];  // keeps them in registers
    }
  }
}

template <typename T, typename Op, typename Ring>
__device__ void multiply_regions(const PanelSource& source, const PanelLayout& layout) {
  using Sums = Total<T, kVector<T>, Op>;
  const Problem& p = source.p;
  const PanelShape& shape = source.shape;
  const PanelPlan& plan = source.plan;
  // Skipping a gap saves shared memory a clock. Sums of halves are not bound by shared memory, so
  // they read a row of zeros instead, and save the branch.
  constexpr bool kSkipsGaps = sizeof(T) > 2 || !std::is_same_v<Op, Sum>;
  Ring ring(source);

#pragma unroll 1
  for (unsigned index = blockIdx.x; index < plan.regions; index += gridDim.x) {
    const int first_row =
        plan.region(index).row_block * blockDim.x + (fresh_thread_index() & -kWarp);
    // Warps without rows only keep the ring turning; they look at the first slice and take no step.
    const int slice = first_row < p.rows ? first_row / kWarp : 0;
    // A layout that was packed earlier may be corrupt, so steps and rows are kept in bounds.
    int allowed = first_row < p.rows ? static_cast<int>(shape.capacity) : 0;
    const PanelStep<T>* next =
        PanelSlice<T>{layout, shape, slice}.steps() + fresh_thread_index() % kWarp;
    PanelStep<T> step = load_once<PanelStep<T>>(next);
    Sums sums[kVectors];
#pragma unroll
    for (int j = 0; j < kVectors; ++j) sums[j] = Sums::identity();

#pragma unroll 1
    for (int phase = 0; phase < shape.phases;) {
      const int ahead = min(phase + fresh_thread_index() % kWarp, shape.phases - 1);
      const int counts = max(PanelSlice<T>{layout, shape, pinned(slice)}.step_counts()[ahead], 0);
      if (phase == 0) ring.begin_region();
#pragma unroll 1
      do {
        const int later = max(allowed - __shfl_sync(kAllLanes, counts, phase), 0);
        ring.enter(index, phase);
#pragma unroll 1
        for (; allowed > later; --allowed) {
          const PanelStep<T> current = step;
          next += kWarp;
          step = load_once<PanelStep<T>>(next);
#pragma unroll
          for (const PanelEntry<T> entry : current.at) {
            if (kSkipsGaps && entry.row == PanelEntry<T>::kGap) continue;
            const uint32_t first = ring.template first_vector<kSkipsGaps>(entry.row);
#pragma unroll
            for (int j = 0; j < kVectors; ++j) {
              sums[j].accumulate(widen(entry.weight),
                                 load_shared<Pack<T, kVector<T>>>(first ^ j * kVectorBytes));
            }
          }
        }
        ring.leave(index, phase);
      } while (++phase % kWarp != 0 && phase < shape.phases);
    }

    const PanelRegion region = plan.region(pinned(static_cast<int>(index)));
    const int thread = fresh_thread_index();
    const int place = PanelSlice<T>{layout, shape, pinned(slice)}.order()[thread % kWarp] % kWarp;
    store(p, region, region.row_block * blockDim.x + (thread & -kWarp) + place, sums);
  }
}

template <typename T, typename Op, bool kDrifts>
__global__ void __launch_bounds__(max_panel_threads(sizeof(T)), 1)
    panel_kernel(const __grid_constant__ Problem p, const __grid_constant__ PanelShape shape,
                 const __grid_constant__ PanelLayout layout, const __grid_constant__ PanelPlan plan,
                 const __grid_constant__ CUtensorMap map) {
  extern __shared__ __align__(kPanelBytes) char buffers[];
  await_previous_kernel();
  if (overflowed<T>(p, shape, layout)) return;
  admit_next_kernel();  // a fallback with work to do runs best if it is placed on an empty chip
  const PanelSource source{p, shape, plan, map, buffers};
  if constexpr (!kDrifts) multiply_regions<T, Op, LockstepRing<T>>(source, layout);
#if __CUDA_ARCH__ >= 900
  if constexpr (kDrifts) multiply_regions<T, Op, DriftingRing<T>>(source, layout);
#endif
}

}  // namespace

void launch_panel(const Problem& p, const PanelShape& shape, const PanelLayout& layout,
                  const Gpu& gpu, cudaStream_t stream) {
  const int bytes = element_bytes(p.dtype);
  const int64_t row_blocks = ceil_div(p.rows, shape.threads);
  const int64_t panels = ceil_div(p.width * bytes, kPanelBytes);
  PanelPlan plan;
  plan.row_blocks = Divisor(row_blocks);
  plan.panels = Divisor(panels);
  plan.regions = row_blocks * panels * p.batch;
  plan.b_row_bytes = p.b.row_stride * bytes;
  plan.buffer_bytes = shape.phase_rows * kPanelBytes;
  plan.ring_bytes = shape.buffers * plan.buffer_bytes;

  // An interleaved copy has columns anywhere in its last vector.
  const int64_t width = p.interleaved ? round_up(p.width, vector_elements(p.dtype)) : p.width;
  const Lines lines{p.b.data,        bytes,          width,
                    p.inner,         p.b.row_stride, p.b.batch_stride == 0 ? 1 : p.batch,
                    p.b.batch_stride};
  const bool drifts = !shape.lockstep && loaded_code().ptx_version >= 90 && p.inner > 0 &&
                      shape.buffers == kFinePanelBuffers && suits_tensor_map(lines);
  const CUtensorMap map =
      drifts ? make_tensor_map(lines, {kPanelBytes / bytes, shape.phase_rows, false})
             : CUtensorMap{};
  const LaunchShape launch_shape{dim3(std::min<int64_t>(plan.regions, gpu.multiprocessors)),
                                 shape.threads, plan.ring_bytes + kPanelControlBytes};
  dispatch_total(
      p.dtype, vector_elements(p.dtype), p.reduce,
      [&]<typename T, int N, typename Op>(Type<Total<T, N, Op>>) {
        const auto kernel = drifts ? panel_kernel<T, Op, true> : panel_kernel<T, Op, false>;
        reserve_shared(kernel, gpu.shared_bytes);
        launch("the panel kernel", kernel, launch_shape, stream, p, shape, layout, plan, map);
      });
}

}  // namespace spmm::csr
