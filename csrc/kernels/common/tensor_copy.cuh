// Copies of boxes from global to shared memory by the tensor memory accelerator (TMA) of sm_90.
#pragma once

#include <cuda.h>

#include "kernels/common/barrier.cuh"
#include "kernels/common/types.h"

namespace spmm {

// What one copy moves: `count` lines of `length` elements.
struct Box {
  int length;
  int count;      // at most kMaxBoxLines
  bool swizzled;  // needs lines of 64 or 128 bytes
  bool rounds_to_tf32 = false;
};

// A kernel takes the result as a __grid_constant__ parameter. Any part of a box that lies outside
// `lines` reads as zero.
CUtensorMap make_tensor_map(const Lines& lines, const Box& box);

struct BoxPlace {
  int element;
  int line;
  int item = 0;
};

// `target` is 128-byte aligned, or aligned to eight lines if swizzled. `done` counts the bytes of
// the whole box, even where it overhangs the operand.
__device__ inline void copy_box(uint32_t target, const CUtensorMap& map, BoxPlace from,
                                Barrier done) {
  asm volatile(
      "cp.async.bulk.tensor.3d.shared::cluster.global.mbarrier::complete_tx::bytes"
      " [%0], [%1, {%2, %3, %4}], [%5];" ::"r"(target),
      "l"(&map), "r"(from.element), "r"(from.line), "r"(from.item), "r"(done.address)
      : "memory");
}

// Copies a box into both blocks of a cluster of two, at the same addresses.
__device__ inline void copy_box_to_pair(uint32_t target, const CUtensorMap& map, BoxPlace from,
                                        Barrier done) {
  asm volatile(
      "cp.async.bulk.tensor.3d.shared::cluster.global.mbarrier::complete_tx::bytes"
      ".multicast::cluster [%0], [%1, {%2, %3, %4}], [%5], %6;" ::"r"(target),
      "l"(&map), "r"(from.element), "r"(from.line), "r"(from.item), "r"(done.address),
      "h"(uint16_t{3})
      : "memory");
}

// Copies adjacent bytes. Their count and both addresses are multiples of 16.
__device__ inline void copy_bytes(uint32_t target, const void* source, int bytes, Barrier done) {
  asm volatile(
      "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3];" ::
          "r"(target),
      "l"(source), "r"(bytes), "r"(done.address)
      : "memory");
}

// Brings a box into L2 only.
__device__ inline void prefetch_box(const CUtensorMap& map, BoxPlace from) {
  asm volatile("cp.async.bulk.prefetch.tensor.3d.L2.global [%0, {%1, %2, %3}];" ::"l"(&map),
               "r"(from.element), "r"(from.line), "r"(from.item));
}

__device__ inline void prefetch_tensor_map(const CUtensorMap& map) {
  asm volatile("prefetch.tensormap [%0];" ::"l"(&map));
}

}  // namespace spmm
