// From a graph's edges to CSR arrays and their weights, with the jobs of kernels/layouts/edges.h.
#pragma once

#include "kernels/layouts/edges.h"
#include "ops/layouts/call.h"

namespace spmm::ops {

// What differs between the devices.
struct EdgeKernels {
  void (*list)(const JobCall<layouts::ListEdges>&);
  // Sorts contiguous int32 rows below `rows`, with their numbers, and keeps the order within a row.
  void (*sort)(Tensor& row, Tensor& order, int rows);
  void (*compress)(const JobCall<layouts::CompressEdges>&);
};

std::vector<Tensor> edges_as_csr(const EdgeKernels& kernels, const Tensor& edge_index, int64_t rows,
                                 int64_t columns, int64_t loops, bool reverses, bool is_sorted,
                                 bool parks_loops);

JobCall<layouts::WeighEntries> weigh_entries_call(const Tensor& row, const Tensor& col,
                                                  const Tensor& order, const MaybeTensor& weights,
                                                  int64_t loops, double edge, double added_loop,
                                                  std::optional<double> given_loop,
                                                  bool in_float64);

JobCall<layouts::ScaleByDegree> scale_by_degree_call(const Tensor& crow, const Tensor& row,
                                                     const Tensor& col, const Tensor& weights);

template <typename Runner>
std::vector<Tensor> edges_as_csr_with(const Tensor& edge_index, int64_t rows, int64_t columns,
                                      int64_t loops, bool reverses, bool is_sorted,
                                      bool parks_loops) {
  return edges_as_csr({Runner::run, Runner::sort_edges, Runner::run}, edge_index, rows, columns,
                      loops, reverses, is_sorted, parks_loops);
}

template <typename Runner>
void register_edge_jobs(torch::Library& m) {
  m.impl("_edges_as_csr", edges_as_csr_with<Runner>);
  m.impl("_entry_weights", JobKernel<Runner, weigh_entries_call>::one);
  m.impl("_scaled_by_degree", JobKernel<Runner, scale_by_degree_call>::one);
}

}  // namespace spmm::ops
