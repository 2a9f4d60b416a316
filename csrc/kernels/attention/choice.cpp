#include "kernels/attention/choice.h"

#include <algorithm>

namespace spmm::attention {
namespace {

constexpr int kTeamThreads = 32;

// Scores alone take up to four vectors in a lane, which saves shuffles; but a group still reads
// whole cache lines.
int group_lanes(const Problem& p) {
  const int vectors = std::max(p.depth, p.width) / vector_elements(p.pattern.dtype);
  const int wanted = p.width > 0 ? vectors : std::max(std::min(vectors, 8), vectors / 4);
  return power_of_two_up_to(wanted, kTeamThreads);
}

int parts(int64_t whole, int64_t each) {
  return static_cast<int>(std::max<int64_t>(ceil_div(whole, each), 1));
}

}  // namespace

Shape choose(const Problem& p, const Gpu& gpu) {
  const csr::Problem& a = p.pattern;
  Shape shape{};
  shape.lanes = group_lanes(p);
  shape.head_panels = parts(p.heads, kTeamThreads / shape.lanes);
  shape.panel_heads = parts(p.heads, shape.head_panels);
  shape.panels = shape.head_panels * parts(p.width / vector_elements(a.dtype), shape.lanes);
  shape.teams = kThreads / shape.team_threads();

  // One wave of blocks, or two where that leaves each a few stages, as they then even out. In a
  // small problem a team gets two rounds of loads. These are estimates.
  const int64_t work = a.nnz + a.rows / 4;
  const int64_t wave = int64_t{gpu.multiprocessors} * resident_blocks(p.score);
  const int64_t waves = work > 4 * wave * kStageEntries / shape.panels ? 2 : 1;
  const int64_t most = std::max<int64_t>(waves * wave / shape.panels, 1);
  shape.shares = static_cast<int>(
      std::clamp<int64_t>(ceil_div(work, int64_t{2} * kInFlight * shape.teams), 1, most));
  shape.share = std::max<int64_t>(ceil_div(a.nnz, shape.shares), 1);
  shape.share_rows = ceil_div(a.rows, shape.shares);
  shape.stage = parts(shape.share, parts(shape.share, kStageEntries - 2));
  return shape;
}

}  // namespace spmm::attention
