// Which kernel runs a problem, and in what shape. Pure host code: no GPU is needed.
#pragma once

#include <array>
#include <optional>
#include <string>
#include <string_view>

#include "kernels/csr/problem.h"

namespace spmm::csr {

enum class Kernel : uint8_t { kThread, kVector, kBlock, kStream, kStaged, kPanel, kCusparse };

constexpr std::array<std::string_view, 7> kKernelNames{"thread", "vector", "block",   "stream",
                                                       "staged", "panel",  "cusparse"};

// Threads per block of the row, staged and join kernels. An estimate.
constexpr int kThreads = 256;

// What a multiprocessor holds at a time: blocks of the staged kernel, warps of the stream kernel.
// The kernels' launch bounds leave registers for these counts, which are estimates.
constexpr int kStagedBlocks = 4;
constexpr int kStreamWarps = 24;

// The panel kernel keeps 128 bytes of each row of b on chip; panel_layout.cuh has the terms.
constexpr int kPanelBytes = 128;
constexpr int kPanelVectors = kPanelBytes / kVectorBytes;
constexpr int kFinePanelBuffers = 7;  // in the ring of a card with room for them; an estimate
constexpr int kPanelControlBytes = kPanelBytes + 256;  // a row of zeros, and barriers
constexpr int kSliceRows = 32;
constexpr int kMaxPanelPhases = 160;  // sizes the packer's tables in shared memory
// The most steps of a slice. A lane sums its row in one run, which loses accuracy on very long
// rows.
constexpr int64_t kMaxPanelCapacity = 1 << 15;

// In half precision a panel has twice the columns, so a lane needs twice the accumulators, and a
// block has half the threads.
SPMM_HOST_DEVICE constexpr int max_panel_threads(int element_bytes) {
  return element_bytes == 2 ? 512 : 1024;
}

// The entries that each row of a slice gets in one step.
SPMM_HOST_DEVICE constexpr int panel_step_entries(int element_bytes) {
  return element_bytes == 8 ? 1 : 2;
}

// The bytes that one step takes for all rows of a slice. An entry is twice an element's size.
constexpr int panel_step_bytes(DType dtype) {
  return kSliceRows * panel_step_entries(element_bytes(dtype)) * 2 * element_bytes(dtype);
}

struct PanelShape {
  int threads = 0;        // in a block, each with one row of the result
  int buffers = 0;        // in the ring
  int window = 0;         // buffers that a warp reads from at a time
  int phase_rows = 0;     // rows of b in one buffer
  int phases = 0;         // buffers that it takes to cover b
  int64_t capacity = 0;   // steps that a slice may take
  bool lockstep = false;  // fill the ring with LockstepRing, even on sm_90

  // What the layout holds for each slice: 32-bit words of the table, and steps. One step is spare,
  // as the kernel reads one ahead.
  SPMM_HOST_DEVICE int table_words() const { return kSliceRows / 4 + phases; }
  SPMM_HOST_DEVICE int64_t stored_steps() const { return capacity + 1; }
};

struct Choice {
  Kernel kernel = Kernel::kStaged;
  const char* reason = "";
  bool repack = false;       // b is first copied into aligned rows
  bool interleaves = false;  // that copy has its columns interleaved
  int vector = 1;            // columns per lane
  int across = 1;            // lanes that share an entry, side by side over the columns
  int along = 1;             // row kernels: such groups of lanes that share a row
  int run = 0;               // row kernels: a block's rows come in runs of so many adjacent ones
  int64_t chunk = 0;         // entries per block where blocks share rows, else 0
  int64_t overlap = 0;       // staged: entries that a chunk shares with the next, to need no join
  int passes = 1;            // staged: column panels that a block takes in turn

  PanelShape panel;  // with kPanel, the fields above describe its fallback, the staged kernel

  std::string_view name() const { return kKernelNames.at(static_cast<size_t>(kernel)); }
  std::string describe(const Problem& problem) const;
};

enum class Setting : uint8_t {
  kRepack,
  kAcross,
  kAlong,
  kChunk,
  kPasses,
  kThreads,
  kCapacity,
  kLockstep,
  kRun
};

constexpr std::array<std::string_view, 9> kSettingNames{
    "repack", "across", "along", "chunk", "passes", "threads", "capacity", "lockstep", "run"};

// What to use instead of the rule's own choice: `kernel=`, and settings for tests and tuning.
struct Overrides {
  std::optional<Kernel> kernel;
  std::array<std::optional<int64_t>, kSettingNames.size()> settings;

  void set(Setting setting, int64_t value) { settings.at(static_cast<size_t>(setting)) = value; }

  int64_t get(Setting setting, int64_t otherwise) const {
    return settings.at(static_cast<size_t>(setting)).value_or(otherwise);
  }
};

// Throws std::invalid_argument where the overrides ask for what no kernel can do.
Choice choose(const Problem& problem, const Gpu& gpu, const Overrides& overrides = {});

}  // namespace spmm::csr
