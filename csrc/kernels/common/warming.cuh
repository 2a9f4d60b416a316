// Brings the operands of a small product into L2 as its kernel starts, each block a share of them.
// The kernel's chains of dependent loads then wait for device memory only once. This changes no
// result, so it may come before `await_previous_kernel`. It needs sm_90, and else does nothing.
#pragma once

#include <algorithm>
#include <initializer_list>

#include "kernels/common/numeric.cuh"

namespace spmm {

class Warming {
 public:
  static constexpr int kMostArrays = 4;

  struct Array {
    const void* data;
    int64_t bytes;
  };

  // Takes up to kMostArrays, unless together they outgrow half of an H100's L2.
  Warming(std::initializer_list<Array> arrays, int64_t blocks) {
    int64_t total = 0;
    for (const Array& array : arrays) total += array.bytes;
    if (total > int64_t{24} << 20) return;
    Share* share = shares_;
    for (const auto [data, bytes] : arrays) {
      const int64_t skipped = -reinterpret_cast<uintptr_t>(data) % kVectorBytes;
      const auto whole = static_cast<int>(std::max<int64_t>(bytes - skipped, 0) & -kVectorBytes);
      *share++ = {static_cast<const char*>(data) + skipped, whole,
                  static_cast<int>(round_up(ceil_div(whole, blocks), 128))};
    }
  }

  // One thread of each block calls this.
  __device__ void start(unsigned block) const {
#if __CUDA_ARCH__ >= 900
#pragma unroll
    for (const Share& share : shares_) {
      const int64_t first = int64_t{block} * share.each;
      if (first >= share.bytes) continue;
      asm volatile("cp.async.bulk.prefetch.L2.global [%0], %1;" ::"l"(share.data + first),
                   "r"(min(share.each, share.bytes - static_cast<int>(first))));
    }
#endif
  }

 private:
  struct Share {
    const char* data;
    int bytes;
    int each;
  };

  Share shares_[kMostArrays]{};
};

}  // namespace spmm
