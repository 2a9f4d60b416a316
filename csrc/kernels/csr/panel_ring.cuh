// How the panel kernel's blocks get b: a ring of buffers in shared memory, a phase in each, that
// runs on from region to region. Every warp enters and leaves every phase of its block's regions.
#pragma once

#include "kernels/common/async_copy.cuh"
#include "kernels/common/divisor.cuh"
#include "kernels/common/numeric.cuh"
#include "kernels/common/tensor_copy.cuh"
#include "kernels/csr/kernels.h"

namespace spmm::csr {

// The part of the result that a block computes at one time.
struct PanelRegion {
  int item;
  int panel;
  int row_block;
};

// How the result is cut into regions, and the ring's sizes. Row blocks vary fastest, so that the
// blocks which run together share panels of b in L2.
struct PanelPlan {
  Divisor row_blocks;  // the slowest warp divides by these at every phase
  Divisor panels;
  unsigned regions;
  int b_row_bytes;
  int buffer_bytes;
  int ring_bytes;

  __device__ PanelRegion region(unsigned index) const {
    const auto [all_panels, row_block] = row_blocks.divide(index);
    const auto [item, panel] = panels.divide(all_panels);
    return {item, panel, row_block};
  }
};

struct PanelSource {
  const Problem& p;
  const PanelShape& shape;
  const PanelPlan& plan;
  const CUtensorMap& map;
  char* buffers;

  // Moves `by` phases onward through this block's regions, of which `index` is the present one.
  // Gives false once that is past the block's last region.
  __device__ bool advance(unsigned& index, int& phase, int by) const {
#pragma unroll 1
    for (phase += by; phase >= shape.phases; phase -= shape.phases) index += gridDim.x;
    return index < plan.regions;
  }
};

// Where a lane reads in the current phase.
class RingReader {
 public:
  // Writes the row of zeros, so a barrier of the block must follow.
  __device__ explicit RingReader(const PanelSource& source)
      : s_(source),
        base_(pinned(static_cast<int>(shared_address(source.buffers)))),
        own_(fresh_thread_index() % kPanelVectors * kVectorBytes) {
    if (fresh_thread_index() < kPanelVectors)
      store_shared(base_ + s_.plan.ring_bytes + own_, uint4{});
  }

  // The shared address of this lane's first vector in a row of b. A gap, like any row past the
  // ring, leads to a row of zeros; kSkipsGaps saves a register for callers that never bring one.
  template <bool kSkipsGaps>
  __device__ uint32_t first_vector(uint32_t row) const {
    const uint32_t unwrapped = own_ + row * kPanelBytes;
    const uint32_t size = s_.plan.ring_bytes;
    return base_ +
           min(min(unwrapped, unwrapped - size), kSkipsGaps ? size : size + own_ % kPanelBytes);
  }

 protected:
  // Where the current buffer starts, in bytes from the start of the ring.
  __device__ int buffer() const { return own_ / kPanelBytes * kPanelBytes; }

  __device__ void next_buffer() {
    own_ += s_.plan.buffer_bytes;
    own_ = min(own_, own_ - s_.plan.ring_bytes);
  }

  const PanelSource s_;
  const uint32_t base_;

 private:
  uint32_t own_;
};

// The ring for any card: all threads copy, and the whole block meets at each phase.
template <typename T>
class LockstepRing : public RingReader {
 public:
  __device__ explicit LockstepRing(const PanelSource& source) : RingReader(source) {
#pragma unroll 1
    for (int i = 0; i < s_.shape.buffers - 1; ++i) fill(blockIdx.x, 0, i, i * s_.plan.buffer_bytes);
  }

  __device__ void begin_region() const {}

  __device__ void enter(unsigned index, int phase) const {
    await_copies();
    __syncthreads();  // every warp has left the last buffer, and all the others are full
    const int last = (buffer() == 0 ? s_.plan.ring_bytes : buffer()) - s_.plan.buffer_bytes;
    fill(index, phase, s_.shape.buffers - 1, last);
  }

  __device__ void leave(unsigned, int) { next_buffer(); }

 private:
  __device__ void fill(unsigned index, int phase, int ahead, int buffer) const {
    if (!s_.advance(index, phase, ahead)) return;
    const int thread = fresh_thread_index();
    // Columns past the last get a copy of the panel's first vector; they are never stored.
    const PanelRegion region = s_.plan.region(index);
    const int first_column = region.panel * kPanelVectors * kVector<T>;
    const int column = first_column + thread % kPanelVectors * kVector<T>;
    const char* source = reinterpret_cast<const char*>(
        static_cast<const T*>(s_.p.b.data) + region.item * s_.p.b.batch_stride +
        (column < s_.p.width ? column : first_column));
    const int first = phase * s_.shape.phase_rows;
    const int end = min(first + s_.shape.phase_rows, static_cast<int>(s_.p.inner));
    char* target = s_.buffers + buffer + thread * kVectorBytes;
#pragma unroll 1
    for (int row = first + thread / kPanelVectors; row < end; row += blockDim.x / kPanelVectors) {
      copy_vector_async(target, offset(source, row, pinned(s_.plan.b_row_bytes)));
      target += blockDim.x * kVectorBytes;
    }
  }
};

// The ring for sm_90: the last warp to leave a buffer has the copy engine refill it. No warp waits
// for another, so they drift apart, and one's stores and latencies hide behind the others' work.
template <typename T>
class DriftingRing : public RingReader {
 public:
  __device__ explicit DriftingRing(const PanelSource& source) : RingReader(source) {
    const int thread = fresh_thread_index();
    if (thread < kControls) {
      full(thread).init(1);
      left(thread).init(blockDim.x / kWarp);
      *leavers(thread) = 0;
      publish_barriers();
    }
    __syncthreads();
    if (thread > 0) return;
#pragma unroll 1
    for (int i = 0; i < kFinePanelBuffers; ++i) fill(blockIdx.x, 0, i, i * s_.plan.buffer_bytes);
  }

  __device__ void begin_region() const {
#pragma unroll 1
    for (int ahead = 0; ahead < min(s_.shape.window - 1, s_.shape.phases); ++ahead) await(ahead);
  }

  __device__ void enter(unsigned, int phase) const {
    if (phase + s_.shape.window <= s_.shape.phases) await(s_.shape.window - 1);
  }

  __device__ void leave(unsigned index, int phase) {
    __syncwarp();
    if (elect_lane()) {
      left(number_).arrive();
      const unsigned last = blockDim.x / kWarp - 1;
      if (atomicInc(leavers(number_), last) == last) {
        left(number_).wait(parity(number_));  // orders the others' reads before the copy
        fill(index, phase, kFinePanelBuffers, buffer());
      }
    }
    __syncwarp();
    ++number_;
    next_buffer();
  }

 private:
  // Phases take their barriers and counters from a ring whose size is a power of two.
  static constexpr unsigned kControls = 8;
  static constexpr int kControlBytes = (kPanelControlBytes - kPanelBytes) / kControls;
  static_assert(kControls >= kFinePanelBuffers);

  __device__ static int parity(unsigned number) { return number / kControls % 2; }
  __device__ Barrier full(unsigned number) const {
    return {base_ + s_.plan.ring_bytes + kPanelBytes + number % kControls * kControlBytes};
  }
  __device__ Barrier left(unsigned number) const { return full(number)[1]; }
  __device__ unsigned* leavers(unsigned number) const {
    return static_cast<unsigned*>(__cvta_shared_to_generic(full(number)[2].address));
  }

  __device__ void await(int ahead) const { full(number_ + ahead).wait(parity(number_ + ahead)); }

  __device__ void fill(unsigned index, int phase, int ahead, int buffer) const {
    if (!s_.advance(index, phase, ahead)) return;
    const PanelRegion region = s_.plan.region(index);
    const BoxPlace from{region.panel * kPanelVectors * kVector<T>, phase * s_.shape.phase_rows,
                        s_.p.b.batch_stride == 0 ? 0 : region.item};
    const Barrier done = full(number_ + ahead);
    done.arrive_expecting(s_.plan.buffer_bytes);
    copy_box(base_ + buffer, s_.map, from, done);
  }

  unsigned number_ = 0;  // how many phases this warp has left
};

}  // namespace spmm::csr
