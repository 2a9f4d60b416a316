// From BSR to CSR on the CPU.
#pragma once

#include "kernels/layouts/jobs.h"

namespace spmm::cpu {

// Does all the job's tasks for one item of the batch.
layouts::Fault blocks_as_csr(const layouts::BlocksAsCsr& job, int64_t item);

}  // namespace spmm::cpu
