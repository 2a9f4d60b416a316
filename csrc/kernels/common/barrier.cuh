// Barriers in shared memory that count arrivals and copied bytes. They need sm_90.
#pragma once

#include "kernels/common/numeric.cuh"

namespace spmm {

// A handle on eight bytes of shared memory. A barrier completes again and again: the n-th time,
// counting from 0, has parity n % 2.
struct Barrier {
  static constexpr int kBytes = 8;

  uint32_t address;

  __device__ Barrier operator[](int index) const { return {address + index * kBytes}; }

  // Before anyone uses the barrier, this thread must call `publish_barriers`, and all users must
  // synchronise.
  __device__ void init(int arrivals) const {
    asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(address), "r"(arrivals)
                 : "memory");
  }

  __device__ void arrive(int times = 1) const {
    asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0], %1;" ::"r"(address), "r"(times)
                 : "memory");
  }

  // Arrives at the barrier with this address in the given block of the cluster. A launch without
  // clusters has only block 0.
  __device__ void arrive_in(int block, int times = 1) const {
    asm volatile(
        "{ .reg .b32 remote; mapa.shared::cluster.u32 remote, %0, %1;"
        "  mbarrier.arrive.shared::cluster.b64 _, [remote], %2; }" ::"r"(address),
        "r"(block), "r"(times)
        : "memory");
  }

  __device__ void arrive_expecting(int bytes) const {
    asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(address), "r"(bytes)
                 : "memory");
  }

  __device__ void wait(int parity) const {
    asm volatile(
        "{ .reg .pred done; again: mbarrier.try_wait.parity.shared::cta.b64 done, [%0], %1;"
        "  @!done bra again; }" ::"r"(address),
        "r"(parity)
        : "memory");
  }
};

__device__ inline void publish_barriers() {
  asm volatile("fence.mbarrier_init.release.cluster; fence.proxy.async;" ::: "memory");
}

// Gives true in exactly one lane. Every lane of the warp must call this.
__device__ inline bool elect_lane() {
  int elected;
  asm volatile("{ .reg .pred p; elect.sync _|p, 0xffffffff; selp.s32 %0, 1, 0, p; }"
               : "=r"(elected));
  return elected;
}

__device__ inline void sync_cluster() {
  asm volatile("barrier.cluster.arrive; barrier.cluster.wait;" ::: "memory");
}

// Keeps a block's shared memory until the others have finished with it. It orders nothing else.
__device__ inline void leave_cluster() {
  asm volatile("barrier.cluster.arrive.relaxed; barrier.cluster.wait;" ::: "memory");
}

}  // namespace spmm
