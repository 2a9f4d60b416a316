// Which way a product of spikes takes. Pure host code. The host cannot know the firing rate, so the
// rule expects the few percent of real networks; `calibrate` measures instead.
#pragma once

#include <array>
#include <string_view>

#include "kernels/common/gpu.h"
#include "kernels/common/slabs.h"
#include "kernels/fused/choice.h"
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

fused::Problem fused_problem(const Problem& problem);

// The fused kernel's launch, if it can run and is faster than splitting the weights for cuBLAS.
std::optional<fused::Choice> fused_choice(const Problem& problem, const Gpu& gpu, int generation);

// A product that converts or splits an operand takes at most kSlabBytes for each of the two.
// These give the most rows of spikes, and columns of weights, that it then takes at a time.
int64_t slab_rows(const Problem& problem, int64_t bytes_per_row);
int64_t slab_columns(const Problem& problem);

// Where many inputs fire, a block of the event kernel multiplies a patch of the result at a time.
// Each lane has kLaneRows rows of a vector's columns, and a team of lanes covers the patch. In half
// precision that is no faster than events on the few rows that take them.
constexpr int kLaneRows = 4;

struct Patches {
  int down;     // lanes of a team, 1 or 2
  int across;   // a power of two; a team has at most 16 lanes
  double rate;  // the share of firing inputs above which patches are faster; it may be over 1
};

Patches choose_patches(const Problem& problem, const Gpu& gpu);

// Whether the events kernel gains by a copy of the weights whose rows are contiguous.
bool copies_for_events(const Problem& problem);

// Whether the dense product first copies the weights, so that each output's are adjacent.
bool copies_for_dense(const Problem& problem, bool tf32);

// `tf32` says that PyTorch lets float32 products use it.
Choice choose(const Problem& problem, const Gpu& gpu, int generation, bool tf32);

// For sparse weights, kDense is the product with all their entries.
Choice choose_for_sparse(const Problem& problem);

}  // namespace spmm::spike
