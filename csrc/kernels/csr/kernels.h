// The launchers that `run` composes. Each takes a problem with at least one row and one column of
// b and of the output, and at most 65,535 items.
#pragma once

#include <cuda_runtime_api.h>

#include "kernels/common/context.h"
#include "kernels/common/gpu.h"
#include "kernels/csr/choice.h"
#include "kernels/csr/partials.h"

namespace spmm::csr {

// A word in device memory that decides whether a kernel does its work: the panel kernel runs where
// it is zero, and its fallback where it is not. No word means that the kernel always runs.
using Fallback = const unsigned*;

// `a` as the panel kernel reads it; see panel_layout.cuh.
struct PanelLayout {
  unsigned* overflowed = nullptr;  // one Fallback word, which the kernel writes
  int* table = nullptr;            // [slices][table_words]
  void* steps = nullptr;           // [slices][stored_steps][panel_step_bytes]
};

void launch_rows(const Problem&, const Choice&, const Partials&, cudaStream_t);
void launch_scan(const Problem&, const Choice&, const Gpu&, const Partials&, cudaStream_t);
void launch_stream(const Problem&, const Choice&, const Gpu&, const Partials&, cudaStream_t);
void launch_staged(const Problem&, const Choice&, const Gpu&, const Partials&, Fallback,
                   cudaStream_t);
void launch_planned(const Problem&, const Choice&, const Gpu&, const Partials&, cudaStream_t);
void launch_join(const Problem&, const Choice&, const Partials&, Fallback, cudaStream_t);

// These two need a problem whose items all share one `a`.
void launch_panel_pack(const Problem&, const PanelShape&, const PanelLayout&, cudaStream_t);
void launch_panel(const Problem&, const PanelShape&, const PanelLayout&, const Gpu&, cudaStream_t);

// Some rows of one matrix, and dense memory for them. The pitch counts elements.
struct RowSlab {
  int64_t first_row;
  int64_t rows;
  void* data;
  int64_t pitch;
};

// Writes the rows with their zeros. A repeated column gets its sum, or with `poisons` a NaN.
void launch_expand(const Problem&, const RowSlab&, bool poisons, cudaStream_t);

// A word for each block of the tensor kernel, with what it found wrong with the indices. It cannot
// report that itself: with an assertion in it, the compiler would run its products one by one.
struct Faults {
  int* words = nullptr;
  int64_t count = 0;
};

// These two need a b of aligned, whole vectors. The slab is their product: the result's own rows if
// the shape is direct, and else float32 sums, slice after slice.
void launch_tensor(const Problem&, const DenseShape&, const RowSlab&, int* faults, cudaStream_t);
void launch_repair(const Problem&, const DenseShape&, const RowSlab&, const Faults&, cudaStream_t);

// The tensor and expand kernels, with all that follows them.
void run_dense(const Problem&, const Choice&, const Gpu&, const Context&);

}  // namespace spmm::csr
