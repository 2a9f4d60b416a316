// Copies from global to shared memory: in the background from sm_80 on, at once before that.
#pragma once

#include <cstdint>

namespace spmm {

// Copies 16 bytes. Both addresses must be 16-byte aligned.
__device__ inline void copy_vector_async(void* shared, const void* global) {
#if __CUDA_ARCH__ >= 800
  const auto target = static_cast<uint32_t>(__cvta_generic_to_shared(shared));
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16;" ::"r"(target), "l"(global) : "memory");
#else
  *static_cast<uint4*>(shared) = *static_cast<const uint4*>(global);
#endif
}

// The same to an address in shared memory, which gets zeros unless the vector `is_there`.
__device__ inline void copy_vector_async(uint32_t target, const void* global, bool is_there) {
#if __CUDA_ARCH__ >= 800
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(target), "l"(global),
               "r"(is_there ? 16 : 0)
               : "memory");
#else
  *static_cast<uint4*>(__cvta_shared_to_generic(target)) =
      is_there ? *static_cast<const uint4*>(global) : uint4{};
#endif
}

// Copies one word, through L1.
__device__ inline void copy_word_async(uint32_t* shared, const uint32_t* global) {
#if __CUDA_ARCH__ >= 800
  const auto target = static_cast<uint32_t>(__cvta_generic_to_shared(shared));
  asm volatile("cp.async.ca.shared.global [%0], [%1], 4;" ::"r"(target), "l"(global) : "memory");
#else
  *shared = *global;
#endif
}

// Waits for this thread's copies. Other threads see them after a barrier.
__device__ inline void await_copies() {
#if __CUDA_ARCH__ >= 800
  asm volatile("cp.async.wait_all;" ::: "memory");
#endif
}

// Closes a batch of this thread's copies, which may be empty.
__device__ inline void commit_copies() {
#if __CUDA_ARCH__ >= 800
  asm volatile("cp.async.commit_group;" ::: "memory");
#endif
}

// Waits for all of this thread's batches but the latest kPending.
template <int kPending>
__device__ inline void await_copies() {
#if __CUDA_ARCH__ >= 800
  asm volatile("cp.async.wait_group %0;" ::"n"(kPending) : "memory");
#endif
}

}  // namespace spmm
