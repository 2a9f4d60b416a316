// The selection rule. docs/tiles.md states it in words. Its constants were fitted on Hopper, but
// have no scores of their own: each is an estimate unless a measurement stands beside it.
#include "kernels/tile/choice.h"

#include <algorithm>
#include <cmath>
#include <sstream>
#include <stdexcept>

namespace spmm::tile {
namespace {

// The products in bfloat16 that `Math::kSplit` makes for one in float32.
constexpr int kSplitProducts = 6;

void require(bool condition, const char* message) {
  if (!condition) throw std::invalid_argument(message);
}

Math choose_math(const Problem& p, const Gpu& gpu, int generation) {
  if (generation < (p.dtype == DType::kFloat16 ? kTuring : kAmpere)) return Math::kFma;
  if (p.dtype != DType::kFloat32 || p.tf32) return Math::kTensor;
  // On a sum of up to 64 products, splitting is neither faster nor as accurate.
  return p.inner <= 64 || !gpu.gains_by_terms(kSplitProducts) ? Math::kFma : Math::kSplit;
}

bool suits_copy_engine(const Operand& operand) {
  return operand.element_stride == 1 && suits_tensor_map(operand.lines);
}

bool converts(const Problem& p, Math math) {
  return converts_slabs(element_bytes(p.dtype), math, w_operand(p).along_k);
}

bool is_dense(const Problem& p) { return p.live == nullptr && !p.scans; }

// The copy engine must be able to read w, unless threads convert it, and `a`. Only a dense product
// may take scratch memory to copy an `a` that it cannot read.
bool can_run_persistent(const Problem& p, Math math, int generation) {
  return generation >= kHopper && math != Math::kFma && p.inner > 0 &&
         (converts(p, math) || suits_copy_engine(w_operand(p))) &&
         (is_dense(p) || suits_copy_engine(a_operand(p)));
}

int64_t waves(const Problem& p, const Gpu& gpu, int rows) {
  return ceil_div(ceil_div(p.rows, rows) * p.groups(), gpu.multiprocessors);
}

// The persistent kernel's time in microseconds, with regions of `rows` rows and that share of the
// blocks of `a` live. A call takes 5, and each wave of regions 3 plus the slowest of copying,
// multiplying and converting. Measured on an H100 at M = K = N = 4096 with a tenth live, scan
// included: 80 us in bfloat16 and 132 us in TF32.
double persistent_time(const Problem& p, const Gpu& gpu, Math math, int rows, double live) {
  const int bytes = element_bytes(p.dtype);
  const double slabs = p.steps() * (1 - std::pow(1 - live, kStrips));
  const double blocks = p.steps() * live * std::min(p.strips(), kStrips);
  // A multiprocessor reads 5e4 bytes a microsecond from L2. An H100's peak is 7.4 TB/s in all.
  const double copying = (slabs * rows + blocks * kBlock) * kBlock * bytes / 5e4;
  // A team's step takes a fixed time in microseconds, and some more for each row.
  const double per_step = math == Math::kSplit ? 0.62 + rows / 85.0 : 0.3 + rows * bytes / 1000.0;
  const double team_steps = p.steps() * (1 - (1 - live) * (1 - live));
  // The root is how far the busiest team's steps lie above the mean.
  const double multiplying = per_step * (team_steps + (1 - live) * std::sqrt(2 * team_steps));
  // The copying warps convert 130 rows of a slab in a microsecond.
  const double converting = converts(p, math) ? slabs * rows / 130 : 0;
  return 5 + static_cast<double>(waves(p, gpu, rows)) *
                 (3 + std::max({copying, multiplying, converting}));
}

// The host cannot see the tiles, so it takes a tenth of a sparse operand to be live.
constexpr double kUsualLive = 0.1;

int persistent_rows(const Problem& p, const Gpu& gpu, Math math) {
  const int most = most_persistent_rows(converts(p, math));
  const auto time = [&](int rows) {
    return persistent_time(p, gpu, math, rows, is_dense(p) ? 1 : kUsualLive);
  };
  return time(kBlock) < time(most) ? kBlock : most;
}

// The same with every block live, where the regions were sized for a few. On an H200, four fifths
// of 800 random shapes take from 0.6 to 1.3 times this.
double persistent_time_when_full(const Problem& p, const Gpu& gpu, Math math) {
  const int rows = persistent_rows(p, gpu, math);
  const double step =
      converts(p, math) ? 0.55 + rows / 60.0 : 0.24 + rows * element_bytes(p.dtype) / 1100.0;
  return 5 + real(waves(p, gpu, rows)) * (1 + rows / 50.0 + p.steps() * step);
}

// On an H200, four fifths of 150 random shapes take from 0.7 to 1.5 times this.
// There its instructions hold it to 0.4 of cuBLAS's rate; slower tensor cores are taken to reach
// 0.75.
double lockstep_time(const Problem& p, const Gpu& gpu, Math math, double live) {
  const double regions =
      real(ceil_div(p.rows, kLockstepRows) * ceil_div(p.strips(), kLockstepStrips));
  const double turns = std::ceil(regions / gpu.multiprocessors);
  const int rows = std::min(p.rows, kLockstepRows), strips = std::min(p.strips(), kLockstepStrips);
  const double steps = p.steps() * (1 - std::pow(1 - live, strips));
  const double blocks = p.steps() * live * strips;
  const bool has_vectors = w_operand(p).has_vectors() && a_operand(p).has_vectors();
  const double copying = (steps * rows + blocks * kBlock) * kBlock * element_bytes(p.dtype) /
                         (has_vectors ? 1.3e5 : 2.8e4);
  const double waiting = steps * (has_vectors ? 0.75 : 2.25);
  const auto rate = [&](const Gpu& card) {
    if (math == Math::kSplit) return card.products(DType::kBFloat16) / kSplitProducts;
    return math == Math::kTensor ? card.products(p.dtype, p.tf32) : card.products(DType::kFloat32);
  };
  const double reached =
      std::min(0.4 * rate(Gpu{gpu.multiprocessors}) * gpu.clock_ratio(), 0.75 * rate(gpu));
  const double multiplying =
      blocks * std::max(rows, kLockstepRows / 2) * kBlock * kBlock * gpu.multiprocessors / reached;
  return 5 + turns * multiplying + (waiting + turns * (1.8 + copying)) / gpu.clock_ratio();
}

// cuBLAS is slow on lines that are not aligned, and in TF32 far from its rate on small products.
double cublas_time(const Problem& p, const Gpu& gpu) {
  const double elements = 1.0 * p.rows * p.inner + 1.0 * p.inner * p.width + 1.0 * p.rows * p.width;
  const double moving = elements * element_bytes(p.dtype) / gpu.bytes();
  double multiplying = 1.0 * p.rows * p.inner * p.width / gpu.products(p.dtype, p.tf32);
  if (p.dtype == DType::kFloat32 && !(p.tf32 && gpu.has_tf32()))
    return 6 + std::max(moving, multiplying);
  const int64_t out_stride = std::max(p.out_row_stride, p.out_col_stride);
  if (!w_operand(p).has_vectors() || !a_operand(p).has_vectors() ||
      out_stride % vector_elements(p.dtype) != 0) {
    multiplying *= 3;
  } else if (p.dtype == DType::kFloat32) {
    multiplying += std::min(multiplying / 4, 20.0);
  }
  return 3 + std::max(moving, multiplying);
}

// Our kernel must gain on the usual share of live tiles, and take about 1.5 times cuBLAS's time at
// worst. Without a scan there is a mask, which cuBLAS needs applied to a copy of `a`.
const char* why_not_skip(Problem p, const Gpu& gpu, int generation) {
  const double pass = 1.0 * p.inner * p.width * element_bytes(p.dtype) / gpu.bytes();
  const double dense = cublas_time(p, gpu) + (p.scans ? 0 : 15 + 4 * pass),
               scan = p.scans ? pass : 0;
  p.scans = true;
  if (scan + expected_time(p, gpu, generation, kUsualLive) >= dense) {
    return "at this shape it is faster even where most tiles are zero";
  }
  const Math math = choose_math(p, gpu, generation);
  const double full = can_run_persistent(p, math, generation)
                          ? persistent_time_when_full(p, gpu, math)
                          : lockstep_time(p, gpu, math, 1);
  return scan + full < 1.6 * dense ? nullptr
                                   : "at this shape it is much faster where few tiles are zero";
}

void shape_persistent(const Problem& p, const Gpu& gpu, const Overrides& overrides,
                      Choice& choice) {
  const int most = most_persistent_rows(converts(p, choice.math));
  const bool is_small =
      overrides.small_regions.value_or(persistent_rows(p, gpu, choice.math) == kBlock);
  choice.rows = is_small ? kBlock : most;
  choice.expects_dense = is_dense(p);
  choice.repack = !suits_copy_engine(a_operand(p));
  if (converts(p, choice.math) || choice.rows == kBlock) return;
  const bool is_half = element_bytes(p.dtype) == 2;
  // Blocks pair up from 4 waves of regions in half precision and 8 in TF32, given 8 row blocks.
  choice.pairs =
      overrides.pairs.value_or(waves(p, gpu, most) >= (is_half ? 4 : 8) && p.rows >= 8 * most);
  // Regrouping is expected to save up to a tenth of the time, but less with halves, whose stores it
  // breaks into half lines. On an H100 it has saved 4 to 6% in TF32, and in bfloat16 3% at 8192 and
  // nothing at 4096. It starts at an expected 120 us, or 400 with halves. A larger window finds
  // more and takes longer, so it starts at 250 us.
  const double time = persistent_time(p, gpu, choice.math, most, kUsualLive);
  const int window = p.groups() < 4 || time < (is_half ? 400 : 120) ? 0
                     : time < 250                                   ? kSmallWindow
                                                                    : kLargeWindow;
  const int64_t wanted = overrides.window.value_or(window);
  require(wanted == 0 || wanted == kSmallWindow || wanted == kLargeWindow,
          "there is no such window");
  if (p.scans && p.steps() <= kMaxRegroupedSteps) choice.window = static_cast<int>(wanted);
}

}  // namespace

const char* why_cublas(const Problem& p, bool is_gemm, const Gpu& gpu, int generation) {
  if (p.dtype == DType::kFloat64) return "our kernels do not take float64";
  if (!is_gemm) return why_not_skip(p, gpu, generation);
  if (p.dtype != DType::kFloat32 || p.tf32) return "it is faster where no operand has to be split";
  if (!can_run_persistent(p, choose_math(p, gpu, generation), generation)) {
    return "its plain FMA is faster before Hopper, and on a short sum";
  }
  // SGEMM takes 8 us, and then a multiprocessor does 1.9e5 multiplications a microsecond. On an
  // H100 at 4096, our kernel is 1.40 to 1.65 times as fast, depending on the transposes.
  const double sgemm = 8 + 1.0 * p.rows * p.inner * p.width / (1.9e5 * gpu.multiprocessors);
  return expected_time(p, gpu, generation, 1) < sgemm ? nullptr
                                                      : "its plain FMA is faster on so few regions";
}

Choice choose(const Problem& p, const Gpu& gpu, int generation, const Overrides& overrides) {
  require((ceil_div(p.rows, kBlock) + 1) * p.groups() < kMaxSize &&
              int64_t{p.steps()} * p.groups() < kMaxSize,
          "the operands are too large for it");
  Choice choice;
  choice.math = overrides.kernel == Kernel::kFma ? Math::kFma : choose_math(p, gpu, generation);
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
    choice.stages = 2;  // more thread blocks on a multiprocessor gain more than further stages
  }
  return choice;
}

double expected_time(const Problem& p, const Gpu& gpu, int generation, double live) {
  const Math math = choose_math(p, gpu, generation);
  if (!can_run_persistent(p, math, generation)) return lockstep_time(p, gpu, math, live);
  return std::min(persistent_time(p, gpu, math, kBlock, live),
                  persistent_time(p, gpu, math, most_persistent_rows(converts(p, math)), live));
}

Choice redo_choice(const Problem& p, const Gpu& gpu) {
  return choose(p, gpu, kAmpere, {.kernel = Kernel::kFma});
}

std::string Choice::describe(const Problem& p) const {
  std::ostringstream text;
  text << reason << " (regions of " << rows << " x "
       << (persistent ? kStrips : kLockstepStrips) * kBlock << "; ";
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
