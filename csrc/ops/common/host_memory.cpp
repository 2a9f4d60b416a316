#include "ops/common/host_memory.h"

#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/sysinfo.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <fstream>
#include <memory>

namespace spmm::ops {
namespace {

// What is left under a limit that `ulimit` sets. `field` is the place in /proc/self/statm of the
// pages that count against it.
int64_t left_under(decltype(RLIMIT_AS) resource, int field) {
  rlimit limit{};
  if (getrlimit(resource, &limit) != 0 || limit.rlim_cur > INT64_MAX) return INT64_MAX;
  std::array<int64_t, 6> pages{};
  std::ifstream statm("/proc/self/statm");
  for (int64_t& each : pages) statm >> each;
  return std::max<int64_t>(
      static_cast<int64_t>(limit.rlim_cur) - pages[field] * sysconf(_SC_PAGESIZE), 0);
}

}  // namespace

int64_t host_memory_bytes() {
  struct sysinfo machine {};
  if (sysinfo(&machine) != 0) return INT64_MAX;
  auto memory = static_cast<int64_t>(machine.totalram * machine.mem_unit);
  for (const char* path :
       {"/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes"}) {
    int64_t limit = 0;
    if (std::ifstream(path) >> limit) memory = std::min(memory, limit);
  }
  memory += static_cast<int64_t>(machine.totalswap * machine.mem_unit);
  return std::min({memory, left_under(RLIMIT_AS, 0), left_under(RLIMIT_DATA, 5)});
}

void advise_huge_pages(void* data, size_t bytes) {
  constexpr size_t kHugePage = size_t{1} << 21;
  if (std::align(kHugePage, kHugePage, data, bytes) == nullptr) return;
  madvise(data, bytes / kHugePage * kHugePage, MADV_HUGEPAGE);  // only advice, so it may fail
}

}  // namespace spmm::ops
