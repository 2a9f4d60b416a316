// Sorts the edges by their rows with CUB's radix sort, which is stable, on just the bits that rows
// have: a pass for each eight.
#include <cub/device/device_radix_sort.cuh>

#include "kernels/common/launch.cuh"
#include "kernels/layouts/run.h"

namespace spmm::layouts {

void sort_edges(const ListedEdges& from, const ListedEdges& to, int count, int rows,
                const Context& context) {
  int bits = 1;
  while (int64_t{1} << bits < rows) ++bits;
  size_t bytes = 0;
  const auto sort = [&](void* scratch) {
    check_cuda(cub::DeviceRadixSort::SortPairs(scratch, bytes, from.row, to.row, from.order,
                                               to.order, count, 0, bits, context.stream),
               "sorting edges");
  };
  sort(nullptr);  // only gives the size of the scratch
  sort(context.allocate(static_cast<int64_t>(bytes)));
}

}  // namespace spmm::layouts
