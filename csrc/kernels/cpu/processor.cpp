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
  Processor found{Kernel::kPortable, false, false, false, level3_bytes()};
#ifdef __x86_64__
  // These two imply F16C.
  if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma")) return found;
  const bool has_avx512 = __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512vl");
  found.widest = has_avx512 ? Kernel::kAvx512 : Kernel::kAvx2;
  found.has_mkl = AT_MKL_ENABLED();
  found.has_slow_mkl = found.has_mkl && !has_avx512 && __builtin_cpu_is("amd");
  std::array<unsigned, 4> words{};
  __get_cpuid_count(7, 1, words.data(), &words[1], &words[2], &words[3]);
  const bool has_avx_ne_convert = (words[3] >> 5 & 1) != 0;
  found.has_slow_halves = !has_avx512 && !has_avx_ne_convert;
#endif
  return found;
}

}  // namespace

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
