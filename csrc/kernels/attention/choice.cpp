#include "kernels/attention/choice.h"

#include <algorithm>

namespace spmm::attention {
namespace {

constexpr int kTeamThreads = 32;

int parts(int64_t whole, int64_t each) {
  return static_cast<int>(std::max<int64_t>(ceil_div(whole, each), 1));
}

// Scores alone take up to four vectors in a lane, which saves shuffles; but a group still reads
// whole cache lines.
int group_lanes(const Problem& p) {
  const int vectors = parts(std::max(p.depth, p.width), vector_elements(p.pattern.dtype));
  const int wanted = p.width > 0 ? vectors : std::max(std::min(vectors, 8), vectors / 4);
  return power_of_two_up_to(wanted, kTeamThreads);
}

}  // namespace

Shape choose(const Problem& p, const Gpu& gpu) {
  const csr::Problem& a = p.pattern;
  Shape shape{};
  shape.lanes = group_lanes(p);
  shape.head_panels = parts(p.heads, kTeamThreads / shape.lanes);
  shape.panel_heads = parts(p.heads, shape.head_panels);
  shape.panels = shape.head_panels * parts(parts(p.width, vector_elements(a.dtype)), shape.lanes);
  shape.teams = kThreads / shape.team_threads();

  // A wave of blocks for each stage and a half, up to four, as more waves even out. In a small
  // problem a team gets two rounds of loads.
  const auto [in_flight, blocks] = p.width == 0 ? kScoresAlone : tuning(p.score);
  const int64_t work = a.nnz + kRowCost * a.rows;
  const int64_t wave = int64_t{gpu.multiprocessors} * blocks;
  const int64_t waves =
      std::clamp<int64_t>(work / wave * shape.panels / (3 * kStageEntries / 2), 1, 4);
  const int64_t most = std::max<int64_t>(waves * wave / shape.panels, 1);
  shape.shares =
      static_cast<int>(std::min(ceil_div(work, int64_t{2} * in_flight * shape.teams), most));
  shape.share = ceil_div(work, shape.shares);
  return shape;
}

}  // namespace spmm::attention
