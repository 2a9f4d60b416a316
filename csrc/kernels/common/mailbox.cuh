// How a block hands a total to a later block of the same launch, with no launch to clear memory.
//
// A letter is one 16-byte word: the total, and a stamp of 64 random bits that this process drew.
// Its reader waits for the stamp and then removes it. So scratch memory of any content will do, and
// a CUDA graph can replay the launch. Each letter needs exactly one reader, in a block with a
// higher index than the writer's: such a block starts no earlier, so the wait ends.
#pragma once

#include <random>

#include "kernels/common/assertion.cuh"
#include "kernels/common/numeric.cuh"

namespace spmm {

class Mailbox {
 public:
  static constexpr int kLetterBytes = 16;

  explicit Mailbox(void* memory) : letters_(static_cast<char*>(memory)), stamp_(stamp()) {}

  __device__ void prefetch(int64_t index) const { spmm::prefetch(letters_ + index * kLetterBytes); }

  template <typename Total>
  __device__ void post(int64_t index, const Total& total) const {
    static_assert(sizeof(Total) <= sizeof(uint64_t));
    uint64_t bits = 0;
    memcpy(&bits, &total, sizeof(total));
    store(index, bits, stamp_);
  }

  // Only invalid indices can keep a letter from coming; the assertion then stands in for a hang.
  template <typename Total>
  __device__ Total take(int64_t index) const {
    constexpr int kMostPolls = 1 << 27;  // about a minute
    uint64_t bits = 0;
    uint64_t stamp = 0;
#pragma unroll 1
    for (int polls = 0; stamp != stamp_; ++polls) {
      if (polls == kMostPolls) fail_on_indices(kPointerOrder, "a block waited in vain", "spmm");
      asm volatile("{ .reg .b128 w; ld.relaxed.gpu.global.b128 w, [%2]; mov.b128 {%0, %1}, w; }"
                   : "=l"(bits), "=l"(stamp)
                   : "l"(letters_ + index * kLetterBytes)
                   : "memory");
    }
    store(index, 0, 0);
    Total total;
    memcpy(&total, &bits, sizeof(total));
    return total;
  }

 private:
  static uint64_t stamp() {
    static const uint64_t drawn = [] {
      std::random_device source;
      return std::uniform_int_distribution<uint64_t>(1)(source);
    }();
    return drawn;
  }

  __device__ void store(int64_t index, uint64_t bits, uint64_t stamp) const {
    asm volatile(
        "{ .reg .b128 w; mov.b128 w, {%1, %2}; st.relaxed.gpu.global.b128 [%0], w; }" ::"l"(
            letters_ + index * kLetterBytes),
        "l"(bits), "l"(stamp)
        : "memory");
  }

  char* letters_;
  uint64_t stamp_;
};

}  // namespace spmm
