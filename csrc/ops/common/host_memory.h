#pragma once

#include <cstddef>
#include <cstdint>

namespace spmm::ops {

// The most that this process could hold: the machine's memory and swap, its container's limit, or
// what is left of its own limits on address space and data.
int64_t host_memory_bytes();

// For new memory that will be written whole, where faults on small pages would take a third of the
// time.
void advise_huge_pages(void* data, size_t bytes);

}  // namespace spmm::ops
