#include "ops/host_memory.h"

#include <sys/mman.h>
#include <sys/sysinfo.h>
#include <torch/library.h>

#include <algorithm>
#include <fstream>
#include <memory>

namespace spmm::ops {

int64_t host_memory_bytes() {
  struct sysinfo machine {};
  if (sysinfo(&machine) != 0) return INT64_MAX;
  auto memory = static_cast<int64_t>(machine.totalram * machine.mem_unit);
  for (const char* path :
       {"/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes"}) {
    int64_t limit = 0;
    if (std::ifstream(path) >> limit) memory = std::min(memory, limit);
  }
  return memory + static_cast<int64_t>(machine.totalswap * machine.mem_unit);
}

void advise_huge_pages(void* data, size_t bytes) {
  constexpr size_t kHugePage = size_t{1} << 21;
  if (std::align(kHugePage, kHugePage, data, bytes) == nullptr) return;
  madvise(data, bytes / kHugePage * kHugePage, MADV_HUGEPAGE);  // only advice, so it may fail
}

TORCH_LIBRARY_IMPL(spmm, CompositeImplicitAutograd, m) {
  m.impl("_host_memory", TORCH_FN(host_memory_bytes));
}

}  // namespace spmm::ops
