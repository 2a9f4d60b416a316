// The instruction sets that the CPU kernels are compiled for, and which of them runs here.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string_view>

#include "kernels/common/types.h"

namespace spmm::cpu {

// A processor that has one of these has the later ones too.
enum class Kernel : uint8_t { kAvx512, kAvx2, kPortable };

constexpr std::array<std::string_view, 3> kKernelNames{"avx512", "avx2", "portable"};

constexpr int vector_bytes(Kernel kernel) {
  return kernel == Kernel::kAvx512 ? 64 : kernel == Kernel::kAvx2 ? 32 : 16;
}

struct Processor {
  Kernel widest;
  // The rest says how fast PyTorch's dense products can be.
  bool has_mkl;
  bool has_slow_mkl;       // on AMD's processors with AVX2, MKL has no kernels for a few rows
  bool has_slow_bfloat16;  // it goes through plain dot products, and not through oneDNN
  bool has_slow_float16;   // likewise
  bool has_amx;
  int64_t level3_bytes;  // zero if unknown

  bool is_slow_in(DType dtype) const {
    return dtype == DType::kFloat16 ? has_slow_float16
                                    : dtype == DType::kBFloat16 && has_slow_bfloat16;
  }

  // Nanoseconds of one core for each multiplication of PyTorch's dense product, at its best.
  double product_time(DType dtype) const;
};

const Processor& this_processor();

// Throws std::invalid_argument if the forced kernel cannot run on this processor.
Kernel choose(std::optional<Kernel> forced);

}  // namespace spmm::cpu
