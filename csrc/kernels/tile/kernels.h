// The launchers that `run` composes. Each takes a result of at least one element.
#pragma once

#include <cuda_runtime_api.h>

#include "kernels/common/gpu.h"
#include "kernels/tile/choice.h"

namespace spmm::tile {

// The result and the input as lines: rows, or columns if those are closer together.
struct Result {
  int lines;
  int length;
  int64_t line_stride;
  int64_t element_stride;
  int64_t input_line_stride;
  int64_t input_element_stride;
  bool aligned;   // lines take aligned vectors
  bool is_plain;  // sums are stored just as they are
};

// A problem, and what the kernels would each derive from it.
struct Job {
  Problem p;
  Operand w;
  Operand a;
  Result result;
  bool stores_columns;

  // With Math::kSplit, a byte for each block of the result, [ceil(rows / kBlock)][strips], that is
  // set where the sums could not be computed exactly. A second pass, by FMA, stores only those.
  uint8_t* redo = nullptr;
  bool is_redo = false;

  // The strip at each place of each group, [groups][kStrips], if they were regrouped. Only the
  // persistent kernel reads it.
  const int32_t* order = nullptr;

  SPMM_HOST_DEVICE int strip(int group, int place) const {
    return order == nullptr ? group * kStrips + place : order[group * kStrips + place];
  }
};

void launch_lockstep(const Job&, const Choice&, const Gpu&, cudaStream_t);
void launch_persistent(const Job&, const Choice&, const Gpu&, cudaStream_t);

}  // namespace spmm::tile
