#include "kernels/csr/choice.h"

#include <algorithm>
#include <cmath>
#include <stdexcept>

#include "kernels/csr/scratch.h"

namespace spmm::csr {
namespace {

constexpr int kWarp = 32;
constexpr int64_t kInt32Limit = int64_t{1} << 31;

void require(bool condition, const char* message) {
  if (!condition) throw std::invalid_argument(message);
}

int lanes_override(int64_t lanes, int most) {
  require(lanes == power_of_two_up_to(lanes, most), "a lane count must be a power of two that fits");
  return static_cast<int>(lanes);
}

double mean_row(const Problem& p) {
  return static_cast<double>(p.nnz) / static_cast<double>(std::max<int64_t>(p.rows, 1));
}

bool staged_fits(const Problem& p) {
  return p.rows < kInt32Limit && p.inner < kInt32Limit &&
         p.width * element_bytes(p.dtype) < kInt32Limit;
}

bool row_stride_fits(const Problem& p) {
  return p.b.row_stride * element_bytes(p.dtype) < kInt32Limit;
}

void choose_access(const Problem& p, const Overrides& overrides, Choice& choice) {
  const bool in_vectors = has_vector_rows(p.b, p.width, p.dtype);
  const bool staged = choice.kernel == Kernel::kStaged || choice.kernel == Kernel::kPanel;
  const bool needed = (choice.kernel == Kernel::kPanel && !in_vectors) || (staged && !row_stride_fits(p));
  const bool pays = !in_vectors && p.width >= 3 && p.nnz >= (p.b.col_stride == 1 ? 8 : 1) * p.inner &&
                    p.nnz * p.width >= (1 << 20);
  choice.repack = p.inner > 0 && (needed || overrides.get(Setting::kRepack, pays));
  choice.vector = in_vectors || choice.repack ? vector_elements(p.dtype) : 1;
}

void shape_staged(const Problem& p, const Gpu& gpu, const Overrides& overrides, Choice& choice) {
  require(staged_fits(p), "this kernel needs fewer than 2^31 rows in a and b, and rows of b under 2 GiB");
  const int64_t vectors = ceil_div(p.width, choice.vector);
  choice.across = power_of_two_up_to(vectors, choice.vector == 1 ? kWarp : 8);
  choice.across = lanes_override(overrides.get(Setting::kAcross, choice.across), kWarp);
  const int64_t step = std::max(kThreads, kThreads / choice.across * kStagedStep);
  choice.chunk = round_up(overrides.get(Setting::kChunk, 1024), step);
  require(choice.chunk > 0 && choice.chunk <= (choice.across == kWarp ? 1536 : kMaxStaged), "the chunk does not fit on chip");
  const int64_t passes = overrides.get(Setting::kPasses, choice.kernel == Kernel::kPanel ? 32 : 1);
  require(passes > 0 && passes < kInt32Limit, "passes must be positive");
  choice.passes = static_cast<int>(passes);
}

void shape_rows(const Problem& p, const Overrides& overrides, Choice& choice) {
  const int most = choice.kernel == Kernel::kVector ? kWarp / 2 : kWarp;
  choice.across = power_of_two_up_to(ceil_div(p.width, choice.vector), choice.vector == 1 ? most : 8);
  choice.across = lanes_override(overrides.get(Setting::kAcross, choice.across), most);
  if (choice.kernel == Kernel::kBlock) choice.along = kThreads / choice.across;
  if (choice.kernel == Kernel::kVector) {
    const auto wanted = static_cast<int64_t>(mean_row(p) / 4);
    choice.along = power_of_two_up_to(std::max<int64_t>(wanted, 2), kWarp / choice.across);
    choice.along = lanes_override(overrides.get(Setting::kAlong, choice.along), kWarp / choice.across);
  }
  const int64_t chunk = std::max(kThreads / choice.across * 32, 1024);
  choice.chunk = overrides.get(Setting::kChunk, std::min(p.nnz, p.inner) > 2 * chunk ? chunk : 0);
  require(choice.chunk >= 0 && choice.chunk < kInt32Limit, "the chunk is out of range");
}

void shape_panel(const Problem& p, const Gpu& gpu, const Overrides& overrides, Choice& choice) {
  PanelShape& panel = choice.panel;
  panel.flags = choice.flags;
  const int64_t inner = std::max<int64_t>(p.inner, 1);
  const int64_t phases = ceil_div(inner, gpu.shared_bytes / (kPanelBuffers * kPanelBytes));
  require(phases <= kMaxPanelPhases, "b has too many rows for this kernel");
  panel.phases = static_cast<int>(phases);
  panel.phase_rows = static_cast<int>(ceil_div(inner, phases));
  const int most = max_panel_threads(element_bytes(p.dtype));
  panel.threads = std::max(lanes_override(overrides.get(Setting::kThreads, most), most), kWarp);
  const double mean = mean_row(p);
  const auto wanted = static_cast<int64_t>(1.5 * mean + 4 * std::sqrt(mean * panel.phases) + 8);
  panel.capacity = overrides.get(Setting::kCapacity, 
      std::clamp<int64_t>(affordable_panel_capacity(p, panel.phases), 0, wanted));
  require(panel.capacity >= 0 && panel.capacity < (1 << 23), "the capacity is out of range");
}

}  // namespace

Choice choose(const Problem& p, const Gpu& gpu, const Overrides& overrides) {
  Choice choice;
  choice.flags = overrides.get(Setting::kFlags, 0);
  choice.kernel = overrides.kernel.value_or(staged_fits(p) ? Kernel::kStaged : Kernel::kVector);
  if (choice.kernel == Kernel::kCusparse) return choice;
  if (choice.kernel == Kernel::kStream) {
    require(staged_fits(p) && row_stride_fits(p), "too large");
    choice.chunk = overrides.get(Setting::kChunk, 2048);
    return choice;
  }
  choose_access(p, overrides, choice);
  if (choice.kernel == Kernel::kPanel) shape_panel(p, gpu, overrides, choice);
  if (choice.kernel == Kernel::kPanel || choice.kernel == Kernel::kStaged) {
    shape_staged(p, gpu, overrides, choice);
  } else {
    shape_rows(p, overrides, choice);
  }
  return choice;
}

std::string Choice::describe(const Problem&) const { return ""; }

}  // namespace spmm::csr
