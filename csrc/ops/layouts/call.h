// From tensors to the jobs of kernels/layouts/jobs.h: the checks, and the results to fill.
#pragma once

#include "kernels/layouts/bsr.h"
#include "ops/layouts/ops.h"

namespace spmm::ops {

template <typename Job>
struct JobCall {
  Job job;
  int64_t items;
  std::vector<Tensor> results;
  c10::SmallVector<Tensor, 6> operands;  // keeps alive what the job points into
};

JobCall<layouts::RowPointers> row_pointers_call(const Tensor& entry_rows, int64_t rows);

JobCall<layouts::EntryRows> entry_rows_call(const Tensor& crow, const Tensor& places);

JobCall<layouts::BlocksAsCsr> blocks_as_csr_call(const Tensor& crow, const Tensor& col,
                                                 const Tensor& values, int64_t columns);

JobCall<layouts::TransposedValues> transposed_values_call(const Tensor& crow, const Tensor& col,
                                                          const Tensor& values,
                                                          const Tensor& known_crow,
                                                          const Tensor& known_col,
                                                          const Tensor& order);

// Checks that two index arrays can be those of a batch of compressed matrices.
void check_pattern(const Tensor& crow, const Tensor& col);

// Checks the shapes, dtypes and devices of a BSR matrix's arrays.
void check_blocks(const Tensor& crow, const Tensor& col, const Tensor& values, int64_t columns);

inline at::ScalarType index_type(int64_t largest) {
  return largest <= INT32_MAX ? at::kInt : at::kLong;
}

inline layouts::NewIndices to_fill(const Tensor& array) {
  return {array.mutable_data_ptr(), array.size(-1), array.scalar_type() == at::kLong};
}

// The size of b that the matrix sums over.
inline int64_t inner_size(const Tensor& b) { return b.size(b.dim() > 1 ? -2 : 0); }

// A CSR product through the dispatcher, by the simplest operator that takes these arguments.
GeneralProduct multiply_arrays;

// `_bsr_product` on any device, by way of the CSR arrays.
GeneralProduct multiply_blocks_as_csr;

// An operator that makes a job with `kCall`, and gives it to a back end's `Runner::run`.
template <typename Runner, auto kCall>
struct JobKernel;

template <typename Runner, typename Job, typename... Arguments, JobCall<Job> (*kCall)(Arguments...)>
struct JobKernel<Runner, kCall> {
  static std::vector<Tensor> all(Arguments... arguments) {
    JobCall<Job> call = kCall(arguments...);
    Runner::run(call);
    return std::move(call.results);
  }

  static Tensor one(Arguments... arguments) { return all(arguments...).front(); }
};

template <typename Runner>
void register_jobs(torch::Library& m) {
  m.impl("_row_pointers", JobKernel<Runner, row_pointers_call>::one);
  m.impl("_entry_rows", JobKernel<Runner, entry_rows_call>::one);
  m.impl("_blocks_as_csr", JobKernel<Runner, blocks_as_csr_call>::all);
  m.impl("_transposed_values", JobKernel<Runner, transposed_values_call>::one);
}

}  // namespace spmm::ops
