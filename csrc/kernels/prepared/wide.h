// The path "wide", which decodes a layout of tiles on chip for many rows of x: its shape and its
// cost. wide.cuh has the kernel. Pure host code.
#pragma once

#include "kernels/prepared/costs.h"

namespace spmm::prepared {

constexpr int kWideRows = 128;  // of the matrix, in a block

// What a block takes for 64 columns of the matrix.
struct StepClocks {
  double fixed;
  double per_column;  // of b
};

struct WideChoice {
  int columns;  // of b, in a block
  int slices;   // along k
  double time;  // expected microseconds, with a pass that adds the slices up
};

// Blocks come in pairs, which share their columns of b.
constexpr int64_t wide_row_pairs(const csr::Problem& p) {
  return (p.rows - 1) / (int64_t{2} * kWideRows) + 1;
}

// Of the float32 sums of all slices, whose columns are padded to whole vectors.
constexpr int64_t kMostSliceBytes = int64_t{64} << 20;
inline int64_t slice_bytes(const csr::Problem& p, int slices) {
  return slices == 1 ? 0 : 4 * p.width * round_up(p.rows, 4) * slices;
}

bool suits_wide_kernel(const Product& product);
WideChoice choose_wide(const Product& product, StepClocks step, int64_t bytes);

using RunWide = void (*)(const Product&, const WideChoice&, const Launch&);

template <WideChoice (*kChoose)(const Product&), RunWide kRun>
constexpr Path wide_path() {
  return {"wide", suits_wide_kernel, [](const Product& product) { return kChoose(product).time; },
          SPMM_IF_CUDA(([](const Product& product, const Launch& launch) {
            kRun(product, kChoose(product), launch);
          }))};
}

}  // namespace spmm::prepared
