// The launches of this family.
#pragma once

#include "kernels/common/context.h"
#include "kernels/layouts/bsr.h"

namespace spmm::layouts {

// Enqueues one of the jobs of jobs.h or edges.h. A fault fails a device-side assertion.
template <typename Job>
void launch_job(const Job& job, int64_t items, cudaStream_t stream);

struct ListedEdges {
  uint32_t* row;
  uint32_t* order;
};

// Sorts by the rows, which lie below `rows`, and keeps the order within each.
void sort_edges(const ListedEdges& from, const ListedEdges& to, int count, int rows,
                const Context& context);

// Needs `strip_rows` to have accepted the product, b's rows to be aligned vectors, and a result
// that is not empty. `problem` describes all but the matrix.
void launch_bsr(csr::Problem problem, const Bsr& matrix, int strip_rows, cudaStream_t stream);

}  // namespace spmm::layouts
