// Whether skipping the zeros of a dense operand pays on the CPU. Unlike a GPU's rules, these can
// look at the data. None depends on the number of threads.
#pragma once

#include <optional>
#include <vector>

#include "kernels/cpu/nonzeros.h"
#include "kernels/spike/choice.h"
#include "kernels/tile/choice.h"

namespace spmm::cpu {

Activations spikes_of(const spike::Problem& problem);

bool events_pay(const spike::Problem& problem);

// PyTorch is slow on some weights that lie `[in, out]`. A dense product then takes a copy of them
// that lies `[out, in]`, or one in float32.
bool transposes_weights(const spike::Problem& problem);
bool widens_weights(const spike::Problem& problem);

// Whether the product takes so much longer than a scan for zero tiles that one is worth the risk.
bool scanning_pays(const tile::Problem& problem);

// An end may lie past the matrix's edge.
struct Span {
  int64_t begin;
  int64_t end;

  bool operator==(const Span&) const = default;
};

// Adjacent columns of `a` that are live in the same rows.
struct Strip {
  Span columns;
  std::vector<Span> runs;
};

// The strips of a contiguous mask; or nothing if one dense product is expected to be faster.
std::optional<std::vector<Strip>> plan_strips(const tile::Problem& problem, int64_t tile,
                                              const bool* mask);

}  // namespace spmm::cpu
