// Device-side assertions that stay in a release build.
#pragma once

// Declared here because <assert.h> hides it under NDEBUG.
extern "C" __host__ __device__ void __assert_fail(const char*, const char*, unsigned,
                                                  const char*) noexcept
    __attribute__((__noreturn__));

namespace spmm {

// The rules of the CSR format that a kernel can find broken.
enum IndexFault { kFirstPointer = 1, kLastPointer = 2, kPointerOrder = 4, kStrayColumn = 8 };

__device__ inline void fail_on_indices(int faults, const char* advice, const char* op) {
  __assert_fail(faults & kStrayColumn    ? "a column index is negative or too large"
                : faults & kFirstPointer ? "the first row pointer is not 0"
                : faults & kLastPointer  ? "the last row pointer is not the entry count"
                                         : "row pointers decrease or pass the entry count",
                advice, 0, op);
}

}  // namespace spmm
