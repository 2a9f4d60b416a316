// The product of some rows of x and float32 weights that are split into bfloat16 terms in
// registers, so that they are read as they are stored. Pure host code.
#pragma once

#include <optional>

#include "kernels/common/gpu.h"
#include "kernels/common/slabs.h"

namespace spmm::fused {

constexpr int kStep = 64;      // inputs
constexpr int kOutputs = 128;  // of a block

struct Problem {
  int64_t batch = 0;
  int inner = 0;
  int width = 0;
  Dense weight;    // inner x width
  int planes = 1;  // of x: 1 for spikes, which bfloat16 holds; or 3 terms, largest first

  // x is [planes][batch][pitch], padded with zeros.
  SPMM_HOST_DEVICE int64_t pitch() const { return round_up(inner, kStep); }
  int64_t x_bytes() const { return 2 * batch * planes * pitch(); }
};

struct Choice {
  int rows;     // of x, in a block
  int slices;   // of the inputs; the sums are [slices][batch][width]
  double time;  // expected microseconds, with a pass that adds the slices up

  int64_t sums_bytes(const Problem& p) const { return 4 * p.batch * slices * p.width; }
};

// Nothing if the kernel cannot run, or x and the sums together would take over kSlabBytes.
std::optional<Choice> choose(const Problem& problem, const Gpu& gpu, int generation);

}  // namespace spmm::fused
