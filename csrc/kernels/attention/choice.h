// How the work of a problem is divided on a GPU.
#pragma once

#include "kernels/attention/problem.h"

namespace spmm::attention {

constexpr int kThreads = 256;
constexpr int kInFlight = 4;         // the entries whose operands a lane loads together
constexpr int kStageEntries = 1024;  // with one before the stage and one after it

// The blocks that a multiprocessor holds. A score from vectors needs more registers.
constexpr int resident_blocks(Score score) { return score == Score::kAdditive ? 4 : 3; }

// A group of `lanes` threads takes one head of an entry, with a vector of features for each lane. A
// team has a group for each head of a panel, and at most 32 threads. A block takes one panel of one
// share of the entries, a stage at a time.
struct Shape {
  int lanes;
  int panel_heads;
  int teams;
  int head_panels;
  int panels;  // wider values than a group holds take more, each of which scores again
  int shares;
  int stage;           // entries
  int64_t share;       // entries
  int64_t share_rows;  // whose pointers the share's first panel checks

  SPMM_HOST_DEVICE int team_threads() const { return lanes * panel_heads; }
  SPMM_HOST_DEVICE int blocks() const { return shares * panels; }
};

// Needs a problem with rows and heads. The number of shares is bounded by the card's size.
Shape choose(const Problem& problem, const Gpu& gpu);

}  // namespace spmm::attention
