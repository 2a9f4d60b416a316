#include "kernels/cpu/processor.h"

#include <ATen/Config.h>

#include <fstream>
#include <stdexcept>

#ifdef __x86_64__
#include <cpuid.h>
#endif

namespace spmm::cpu {
namespace {

// sysconf would give that of the whole socket, of which one core of an EPYC reaches an eighth.
int64_t level3_bytes() {
  int64_t kibibytes = 0;
  std::ifstream("/sys/devices/system/cpu/cpu0/cache/index3/size") >> kibibytes;
  return kibibytes << 10;
}

Processor detect() {
  Processor found{};
  found.widest = Kernel::kPortable;
  found.level3_bytes = level3_bytes();
#ifdef __x86_64__
  // These two imply F16C.
  if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma")) return found;
  const bool has_avx512 = __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512vl");
  found.widest = has_avx512 ? Kernel::kAvx512 : Kernel::kAvx2;
  found.has_mkl = AT_MKL_ENABLED();
  found.has_slow_mkl = found.has_mkl && !has_avx512 && __builtin_cpu_is("amd");
  const auto has_feature = [](unsigned subleaf, int bit) {
    std::array<unsigned, 4> words{};
    __get_cpuid_count(7, subleaf, words.data(), &words[1], &words[2], &words[3]);
    return (words[3] >> bit & 1) != 0;
  };
  const bool has_avx_ne_convert = has_feature(1, 5);
  const bool has_avx512_fp16 = has_feature(0, 23);
  found.has_slow_bfloat16 = !has_avx512 && !has_avx_ne_convert;
  found.has_slow_float16 = !has_avx512_fp16 && !has_avx_ne_convert;
  found.has_amx = has_feature(0, 22);
#endif
  return found;
}

}  // namespace

// On a Zen 3, MKL reaches 0.022 in float32, of a limit of 0.020; the plain dot products take 0.15
// in float16 and 0.19 in bfloat16, and on a Zen 5 0.10 in float16. The others are limits: twice as
// wide with AVX-512, and for halves 32 times with AMX, or 4 times with other instructions for them.
double Processor::product_time(DType dtype) const {
  if (element_bytes(dtype) > 2)
    return 0.005 * element_bytes(dtype) / (widest == Kernel::kAvx512 ? 2 : 1);
  if (is_slow_in(dtype)) return widest == Kernel::kAvx512 ? 0.09 : 0.12;
  return 0.020 / (has_amx ? 32 : 4);
}

const Processor& this_processor() {
  static const Processor processor = detect();
  return processor;
}

Kernel choose(std::optional<Kernel> forced) {
  const Kernel widest = this_processor().widest;
  if (forced.value_or(widest) >= widest) return forced.value_or(widest);
  throw std::invalid_argument(forced == Kernel::kAvx2 ? "this processor lacks AVX2"
                                                      : "this processor lacks AVX-512");
}

}  // namespace spmm::cpu
