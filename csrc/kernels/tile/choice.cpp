// The selection rule. Its constants were fitted on Hopper; docs/tiles.md states it in words.
#include "kernels/tile/choice.h"

#include <algorithm>
#include <cmath>
#include <sstream>
#include <stdexcept>

namespace spmm::tile {
namespace {

void require(bool condition, const char* message) {
  if (!condition) throw std::invalid_argument(message);
}

Math choose_math(const Problem& p, int generation) {
  if (generation < (p.dtype == DType::kFloat16 ? kTuring : kAmpere)) return Math::kFma;
  if (p.dtype != DType::kFloat32 || p.tf32) return Math::kTensor;
  // On so short a sum, splitting is neither faster nor as accurate.
  return p.inner <= 64 ? Math::kFma : Math::kSplit;
}

bool suits_copy_engine(const Operand& operand) {
  return operand.element_stride == 1 && suits_tensor_map(operand.lines);
}

int lockstep_stages(const Problem& p, const Gpu& gpu) {
  return std::min(gpu.shared_bytes / lockstep_stage_bytes(element_bytes(p.dtype)),
                  kMaxLockstepStages);
}

bool converts(const Problem& p, Math math) {
  return converts_slabs(element_bytes(p.dtype), math, w_operand(p).along_k);
}

bool is_dense(const Problem& p) { return p.live == nullptr && !p.scans; }

// Only a dense product may take scratch memory to copy `a`.
bool can_run_persistent(const Problem& p, Math math, int generation) {
  return generation >= kHopper && math != Math::kFma && p.inner > 0 &&
         (converts(p, math) || suits_copy_engine(w_operand(p))) &&
         (is_dense(p) || suits_copy_engine(a_operand(p)));
}

int64_t waves(const Problem& p, const Gpu& gpu, int rows) {
  return ceil_div(ceil_div(p.rows, rows) * p.groups(), gpu.multiprocessors);
}

// In microseconds. A tile waits for L2, or for the team with the most steps.
double persistent_time(const Problem& p, const Gpu& gpu, Math math, int rows, double live) {
  const int bytes = element_bytes(p.dtype);
  const double slabs = p.steps() * (1 - std::pow(1 - live, kStrips));
  const double blocks = p.steps() * live * std::min(p.strips(), kStrips);
  const double copying = (slabs * rows + blocks * kBlock) * kBlock * bytes / 5e4;
  const double per_step = math == Math::kSplit ? 0.62 + rows / 85.0 : 0.3 + rows * bytes / 1000.0;
  const double team_steps = p.steps() * (1 - (1 - live) * (1 - live));
  const double multiplying = per_step * (team_steps + (1 - live) * std::sqrt(2 * team_steps));
  const double converting = converts(p, math) ? slabs * rows / 130 : 0;
  return 5 + static_cast<double>(waves(p, gpu, rows)) *
                 (3 + std::max({copying, multiplying, converting}));
}

void shape_persistent(const Problem& p, const Gpu& gpu, const Overrides& overrides,
                      Choice& choice) {
  const int most = most_persistent_rows(converts(p, choice.math));
  const auto time = [&](int rows) {
    return persistent_time(p, gpu, choice.math, rows, is_dense(p) ? 1 : 0.1);
  };
  choice.rows = overrides.small_tiles.value_or(time(kBlock) < time(most)) ? kBlock : most;
  choice.expects_dense = is_dense(p);
  choice.repack = !suits_copy_engine(a_operand(p));
  if (converts(p, choice.math) || choice.rows == kBlock) return;
  const bool is_half = element_bytes(p.dtype) == 2;
  choice.pairs =
      overrides.pairs.value_or(waves(p, gpu, most) >= (is_half ? 4 : 8) && p.rows >= 8 * most);
  // Regrouping saves up to a tenth of the time, but less with halves, whose stores it breaks into
  // half lines. A larger window finds more, and takes longer.
  const int window = p.groups() < 4 || time(most) < (is_half ? 400 : 120) ? 0
                     : time(most) < 250                                   ? kSmallWindow
                                                                          : kLargeWindow;
  const int64_t wanted = overrides.window.value_or(window);
  require(wanted == 0 || wanted == kSmallWindow || wanted == kLargeWindow,
          "there is no such window");
  if (p.scans && p.steps() <= kMaxRegroupedSteps) choice.window = static_cast<int>(wanted);
}

}  // namespace

const char* why_cublas(const Problem& p, bool is_gemm, const Gpu& gpu, int generation) {
  if (p.dtype == DType::kFloat64) return "our kernels do not take float64";
  if (!is_gemm) return nullptr;
  if (p.dtype != DType::kFloat32 || p.tf32) return "it is faster where no operand has to be split";
  if (!can_run_persistent(p, choose_math(p, generation), generation)) {
    return "its plain FMA is faster before Hopper, and on a short sum";
  }
  const double sgemm = 8 + 1.0 * p.rows * p.inner * p.width / (1.9e5 * gpu.multiprocessors);
  return expected_time(p, gpu, generation, 1) < sgemm ? nullptr
                                                      : "its plain FMA is faster on so few tiles";
}

Choice choose(const Problem& p, const Gpu& gpu, int generation, const Overrides& overrides) {
  require((ceil_div(p.rows, kBlock) + 1) * p.groups() < kMaxSize &&
              int64_t{p.steps()} * p.groups() < kMaxSize,
          "the operands are too large for it");
  Choice choice;
  choice.math = overrides.kernel == Kernel::kFma ? Math::kFma : choose_math(p, generation);
  const bool can_pipeline = generation >= kAmpere;
  choice.kernel = overrides.kernel.value_or(can_pipeline ? Kernel::kPipelined : Kernel::kBasic);
  choice.reason = overrides.kernel ? "it was asked for"
                  : can_pipeline   ? "copies in the background keep the multipliers fed"
                                   : "this card cannot copy in the background";
  require(can_pipeline || choice.kernel == Kernel::kBasic || choice.kernel == Kernel::kFma,
          "it needs sm_80 or later");
  if (choice.kernel == Kernel::kBasic || !can_pipeline) return choice;

  choice.persistent =
      choice.kernel == Kernel::kPipelined && can_run_persistent(p, choice.math, generation);
  if (choice.persistent) {
    shape_persistent(p, gpu, overrides, choice);
  } else {
    choice.stages = lockstep_stages(p, gpu);
    if (choice.math == Math::kFma) choice.stages = std::min(choice.stages, 2);
  }
  return choice;
}

double expected_time(const Problem& p, const Gpu& gpu, int generation, double live) {
  const Math math = choose_math(p, generation);
  const double persistent =
      std::min(persistent_time(p, gpu, math, kBlock, live),
               persistent_time(p, gpu, math, most_persistent_rows(converts(p, math)), live));
  return can_run_persistent(p, math, generation) ? persistent : 4 * persistent;
}

Choice redo_choice(const Problem& p, const Gpu& gpu) {
  return choose(p, gpu, kAmpere, {.kernel = Kernel::kFma});
}

std::string Choice::describe(const Problem& p) const {
  std::ostringstream text;
  text << reason << " (tiles of " << rows << " x " << kGroupColumns << "; ";
  if (persistent) {
    text << "TMA and wgmma" << (pairs ? ", in pairs of blocks" : "")
         << (window != 0 ? ", on regrouped strips" : "");
  } else {
    text << (stages > 1 ? "cp.async" : "plain loads");
  }
  text << (math == Math::kFma           ? "; FMA)"
           : math == Math::kSplit       ? "; three bfloat16 terms on the tensor cores)"
           : p.dtype == DType::kFloat32 ? "; TF32 on the tensor cores)"
                                        : "; tensor cores)");
  return text.str();
}

}  // namespace spmm::tile
