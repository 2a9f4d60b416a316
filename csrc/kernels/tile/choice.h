// Which kernel runs a dense or tile-sparse product, and in what shape. Pure host code.
#pragma once

#include <array>
#include <optional>
#include <string>
#include <string_view>

#include "kernels/common/gpu.h"
#include "kernels/tile/problem.h"

namespace spmm::tile {

// What a caller can ask for. kCpAsync is the pipelined kernel as Ampere and Ada run it, and kFma
// the one without tensor cores.
enum class Kernel : uint8_t { kBasic, kPipelined, kCpAsync, kFma };

constexpr std::array<std::string_view, 4> kKernelNames{"basic", "pipelined", "cp_async", "fma"};

// kSplit is float32 as three bfloat16 terms; kTensor takes float32 as TF32.
enum class Math : uint8_t { kTensor, kSplit, kFma };

// A generation says which instructions the loaded code has. Hopper means built for sm_90a.
constexpr int kTuring = 75;
constexpr int kAmpere = 80;
constexpr int kHopper = 90;

// A region of the lockstep kernel has a block of rows for each warp, and a few strips.
constexpr int kLockstepWarps = 4;
constexpr int kLockstepStrips = 2;
constexpr int kLockstepRows = kLockstepWarps * kBlock;

// The thread blocks for which a multiprocessor has registers. While one waits at its barrier the
// others work: on an H200, four of four warps take 12% less time than two of eight.
SPMM_HOST_DEVICE constexpr int lockstep_blocks(Math math) { return math == Math::kSplit ? 2 : 4; }

SPMM_HOST_DEVICE constexpr int lockstep_stage_bytes(int element_bytes) {
  return (kLockstepWarps + kLockstepStrips) * kBlock * kBlock * element_bytes;
}

// Whether the persistent kernel's threads rewrite w on its way in: to split it, or because the
// tensor cores read floats only along k.
SPMM_HOST_DEVICE constexpr bool converts_slabs(int element_bytes, Math math, bool w_along_k) {
  return math == Math::kSplit || (element_bytes == 4 && !w_along_k);
}

// The rows of the persistent kernel's large regions; its small ones have kBlock.
constexpr int most_persistent_rows(bool converts) { return converts ? 64 : 128; }

struct Choice {
  Kernel kernel = Kernel::kBasic;
  const char* reason = "";
  Math math = Math::kFma;
  bool persistent = false;     // persistent.cu runs it, and else lockstep.cu
  int rows = kLockstepRows;    // of the region that a thread block computes
  int stages = 1;              // lockstep: one buffer, or two that the copies take in turn
  bool expects_dense = false;  // persistent: fewer stages, each with room for every strip
  bool pairs = false;          // persistent: two thread blocks share the copies of `a`
  int window = 0;              // persistent: if not 0, so many groups first trade their strips
  bool repack = false;         // persistent: `a` is first copied into aligned lines

  std::string_view name() const { return kKernelNames.at(static_cast<size_t>(kernel)); }
  std::string describe(const Problem& problem) const;
};

// What to use instead of the rule's own choice: `kernel=`, and settings for tests and tuning.
struct Overrides {
  std::optional<Kernel> kernel;
  std::optional<bool> small_regions;  // regions of kBlock rows, in the persistent kernel
  std::optional<bool> pairs;
  std::optional<int64_t> window;
};

// Why the whole product is left to cuBLAS, or null if a kernel of ours runs it.
const char* why_cublas(const Problem& problem, bool is_gemm, const Gpu& gpu, int generation);

// Throws std::invalid_argument where the overrides ask for what cannot run.
Choice choose(const Problem& problem, const Gpu& gpu, int generation,
              const Overrides& overrides = {});

// The product's time in microseconds, without a scan, where a share `live` of
// the blocks of `a` is live, at random.
double expected_time(const Problem& problem, const Gpu& gpu, int generation, double live);

// The choice for the pass after Math::kSplit, which computes the marked blocks again by FMA.
Choice redo_choice(const Problem& problem, const Gpu& gpu);

}  // namespace spmm::tile
