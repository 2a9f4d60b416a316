// How the lockstep kernel's threads bring blocks of an operand into shared memory.
#pragma once

#include "kernels/common/async_copy.cuh"
#include "kernels/tile/fragments.cuh"
#include "kernels/tile/walk.cuh"

namespace spmm::tile {

// One of kTeam threads that copy a block together.
template <typename T, int kTeam>
class BlockCopier {
 public:
  // `target` is the block's place in the first stage. `copy_whole` counts blocks from `first`,
  // along k, or else along the other way.
  __device__ BlockCopier(const Operand& from, uint32_t target, Corner first, bool counts_along_k)
      : from_(from),
        place_(pinned(target + block_offset<T>(line(threadIdx.x), element(threadIdx.x)))) {
    const Lines& lines = from.lines;
    const int64_t first_line = from.along_k ? first.outer : first.k;
    const int64_t first_element = from.along_k ? first.k : first.outer;
    own_ =
        pinned(static_cast<const T*>(lines.data) + (first_line + line(threadIdx.x)) * lines.stride +
               first_element + element(threadIdx.x));
    const bool moves_in_line = counts_along_k == from.along_k;
    const int64_t down = lines.count - first_line, along = lines.length - first_element;
    const int64_t apart = kBlock * sizeof(T) * (moves_in_line ? 1 : lines.stride);
    const bool is_plain =
        from.has_vectors() && (moves_in_line ? down : along) >= kBlock && apart <= INT32_MAX;
    whole_blocks_ = is_plain ? (moves_in_line ? along : down) / kBlock : 0;
    apart_ = pinned(static_cast<int>(apart));
  }

  // So many blocks are all inside the operand, and in aligned vectors.
  __device__ int whole_blocks() const { return whole_blocks_; }

  // Copies one of those in the background, to the stage that lies `stage` bytes on.
  __device__ void copy_whole(uint32_t stage, int index) const {
    const char* source = offset(reinterpret_cast<const char*>(own_), index, apart_);
#pragma unroll
    for (int pass = 0; pass < kPasses; ++pass) {
      copy_vector_async(place(stage, pass), source, true);
      source += kLinesAtOnce * sizeof(T) * from_.lines.stride;
    }
  }

  // Copies any block. What lies outside the operand, or in a dead quarter, becomes zeros.
  __device__ void copy(uint32_t stage, Corner corner, unsigned quarters, bool in_background) const {
    const Lines& lines = from_.lines;
    const int thread = fresh_thread_index();
    const int first_line = (from_.along_k ? corner.outer : corner.k) + line(thread);
    const int first = (from_.along_k ? corner.k : corner.outer) + element(thread);
    const T* source = static_cast<const T*>(lines.data) + first_line * lines.stride +
                      first * from_.element_stride;
    const bool is_vector = from_.has_vectors() && first + N <= lines.length;
    constexpr int kTogether = kPasses < 4 ? kPasses : 4;
#pragma unroll 1
    for (int pass = 0; pass < kPasses; pass += kTogether) {
      Pack<T, N> vectors[kTogether] = {};
#pragma unroll
      for (int i = 0; i < kTogether; ++i, source += kLinesAtOnce * lines.stride) {
        const int down = line(thread) + (pass + i) * kLinesAtOnce;
        const uint32_t bit =
            from_.along_k ? live_bit(element(thread), down) : live_bit(down, element(thread));
        const bool is_there =
            first_line + (pass + i) * kLinesAtOnce < lines.count && (quarters & bit) != 0;
        if (is_vector && in_background) {
          copy_vector_async(place(stage, pass + i), is_there ? source : lines.data, is_there);
        } else if (is_vector && is_there) {
          vectors[i] = load_global<Pack<T, N>>(source);
        } else if (is_there) {
#pragma unroll
          for (int e = 0; e < N; ++e) {
            if (first + e < lines.length)
              vectors[i].at[e] = load_global<T>(source + e * from_.element_stride);
          }
        }
      }
      if (is_vector && in_background) continue;
#pragma unroll
      for (int i = 0; i < kTogether; ++i) store_shared(place(stage, pass + i), vectors[i]);
    }
  }

 private:
  static constexpr int N = kVector<T>;
  static constexpr int kAcross = kBlock / N;
  static constexpr int kLinesAtOnce = kTeam / kAcross;
  static constexpr int kPasses = kBlock / kLinesAtOnce;

  __device__ static int line(unsigned thread) { return thread % kTeam / kAcross; }
  __device__ static int element(unsigned thread) { return thread % kAcross * N; }

  __device__ uint32_t place(uint32_t stage, int pass) const {
    return moved<T>(place_ + stage, pass * kLinesAtOnce, 0);
  }

  const Operand& from_;
  uint32_t place_;  // of this thread's first vector
  const T* own_;    // that vector of the first block
  int apart_;       // bytes from one block to the next
  int whole_blocks_;
};

}  // namespace spmm::tile
