// The launchers that `run` composes. Each takes a problem with at least one row and one column of
// b and of the output, and at most 65,535 items.
#pragma once

#include <cuda_runtime_api.h>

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
void launch_stream(const Problem&, const Choice&, const Gpu&, const Partials&, cudaStream_t);
void launch_staged(const Problem&, const Choice&, const Gpu&, const Partials&, Fallback,
                   cudaStream_t);
void launch_join(const Problem&, const Choice&, const Partials&, Fallback, cudaStream_t);

// These two need a problem whose items all share one `a`.
void launch_panel_pack(const Problem&, const PanelShape&, const PanelLayout&, cudaStream_t);
void launch_panel(const Problem&, const PanelShape&, const PanelLayout&, const Gpu&, cudaStream_t);

}  // namespace spmm::csr
