// Small levers on the code that the compiler makes of hot loops. None changes a result.
#pragma once

#include <cstdint>

namespace spmm {

// threadIdx.x, read anew. What is computed from it cannot be hoisted above a hot loop, where it
// would take that loop's registers.
__device__ inline int fresh_thread_index() {
  int index;
  asm volatile("mov.u32 %0, %%tid.x;" : "=r"(index));
  __builtin_assume(index >= 0 && index < 1024);
  return index;
}

// Keeps a value in a register, where a loop would otherwise compute it again.
__device__ inline int pinned(int value) {
  asm volatile("" : "+r"(value));
  return value;
}

template <typename T>
__device__ inline T* pinned(T* pointer) {
  asm volatile("" : "+l"(pointer));
  return pointer;
}

template <typename T>
__device__ inline T* pinned_shared(T* pointer) {
  const int address = pinned(static_cast<int>(__cvta_generic_to_shared(pointer)));
  return static_cast<T*>(__cvta_shared_to_generic(static_cast<uint32_t>(address)));
}

// base + index * stride, in one instruction.
template <typename Byte>
__device__ inline Byte* offset(Byte* base, uint32_t index, uint32_t stride) {
  static_assert(sizeof(Byte) == 1);
  return base + uint64_t{index} * stride;
}

// Gives 0 for any count outside 0..31, where C++ leaves the result undefined.
__device__ inline uint32_t shift_left(uint32_t bits, int count) {
  asm("shl.b32 %0, %0, %1;" : "+r"(bits) : "r"(count));
  return bits;
}

}  // namespace spmm
