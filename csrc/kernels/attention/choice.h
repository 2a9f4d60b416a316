// How the work of a problem is divided on a GPU.
#pragma once

#include "kernels/attention/problem.h"
#include "kernels/common/gpu.h"

namespace spmm::attention {

constexpr int kThreads = 256;
constexpr int kStageEntries = 1024;  // with one before the stage and one after it

// Row r starts at crow[r] + kRowCost * r on the line of work that blocks share. On the real graphs,
// a cost of 3 is 2% slower and one of 6 is 8% slower.
constexpr int kRowCost = 1;

// The entries whose operands a lane loads together, and the blocks that a multiprocessor holds.
// Each was the best of seven pairs on the real graphs on an H100.
struct Tuning {
  int in_flight;
  int blocks;
};

constexpr Tuning kScoresAlone{2, 5};

constexpr Tuning tuning(Score score) {
  return score == Score::kAdditive ? Tuning{4, 4} : Tuning{2, 3};
}

// A group of `lanes` threads takes one head of an entry, with a vector of features for each lane. A
// team has a group for each head of a panel, and at most 32 threads. A block takes one panel of one
// share of the work, a stage of entries at a time.
struct Shape {
  int lanes;
  int panel_heads;
  int teams;
  int head_panels;
  int panels;  // wider values than a group holds take more, each of which scores again
  int shares;
  int64_t share;  // of the line of work

  SPMM_HOST_DEVICE int team_threads() const { return lanes * panel_heads; }
  SPMM_HOST_DEVICE int blocks() const { return shares * panels; }
};

// Needs a problem with rows and heads. The number of shares is bounded by the card's size.
Shape choose(const Problem& problem, const Gpu& gpu);

}  // namespace spmm::attention
