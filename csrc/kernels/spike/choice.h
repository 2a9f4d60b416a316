// Which way a product of spikes takes. Pure host code. The host cannot know the firing rate, so the
// rule expects the few percent of real networks; `calibrate` measures instead.
#pragma once

#include <array>
#include <string_view>

#include "kernels/spike/problem.h"

namespace spmm::spike {

enum class Kernel : uint8_t { kEvents, kTensor, kTile, kDense };

constexpr std::array<std::string_view, 4> kKernelNames{"events", "tensor", "tile", "dense"};

struct Choice {
  Kernel kernel;
  const char* reason;
};

// For float32 on the tensor cores, the product is one of bfloat16 matrices whose inner dimension
// holds each of the weights' three terms, then those of the bias, then padding.
constexpr int64_t stacked_inner(int64_t inner) { return 3 * round_up(inner, 8) + 8; }

// The tensor cores cut off where they add, so the error of one product grows with its length. The
// stacked dimension is therefore multiplied in slices, which add up in float32. Gives the end of
// the slice that starts at `begin`.
int64_t slice_end(int64_t inner, int64_t begin);

// Whether the product can go through bfloat16 terms. tile/choice.h defines the generations.
bool can_stack(const Problem& problem, int generation);

// What else decides whether, and how well, float32 goes through bfloat16 terms.
struct Terms {
  bool can_run = false;    // `can_stack` holds, and PyTorch does not allow TF32
  bool are_ready = false;  // the weights' terms were made before the call
};

Choice choose(const Problem& problem, Terms terms);

}  // namespace spmm::spike
