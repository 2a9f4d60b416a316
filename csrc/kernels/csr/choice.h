// Which kernel runs a problem, and in what shape. Pure host code: no GPU is needed.
#pragma once

#include <array>
#include <optional>
#include <string>
#include <string_view>

#include "kernels/common/gpu.h"
#include "kernels/csr/problem.h"

namespace spmm::csr {

enum class Kernel : uint8_t {
  kThread,
  kVector,
  kBlock,
  kScan,
  kStream,
  kStaged,
  kPlanned,
  kPanel,
  kTensor,
  kExpand,
  kCusparse
};

constexpr std::array<std::string_view, 11> kKernelNames{"thread", "vector", "block",   "scan",
                                                        "stream", "staged", "planned", "panel",
                                                        "tensor", "expand", "cusparse"};

// Threads per block of the row, staged and join kernels. An estimate.
constexpr int kThreads = 256;

// What a multiprocessor holds at a time: blocks of the staged kernel, warps of the stream kernel.
// The kernels' launch bounds leave registers for these counts, which are estimates.
constexpr int kStagedBlocks = 4;
constexpr int kStreamWarps = 24;

// The adjacent entries that a lane of the scan and stream kernels takes at a time. An estimate.
constexpr int kPerLane = 8;

// The columns that a block expands from the CSR arrays, and the most that a grid of them covers.
constexpr int kExpandedColumns = 4096;
constexpr int64_t kMostExpandedColumns = int64_t{65'535} * kExpandedColumns;

// The rows that such a block takes: as many as fit, while there are still a few hundred blocks.
constexpr int expanded_rows(int64_t rows, int64_t pitch) {
  int taken = 1;
  while (taken < kThreads && 2 * pitch * taken <= kExpandedColumns && rows > 256 * int64_t{taken})
    taken *= 2;
  return taken;
}

// The lanes of the planned kernel that lie across a panel, which is one, two or four cache lines.
constexpr int kPlannedGroup = 8;
constexpr int kMostPlannedLines = 4;
constexpr int kMostPlannedBatch = 8;

// With four lines, a lane has twice the loads in flight.
SPMM_HOST_DEVICE constexpr int planned_registers(int lines) { return lines == 4 ? 128 : 72; }

// A region of the tensor kernel, and the most windows that its shared memory has room for.
constexpr int kTensorRows = 64;
constexpr int kTensorColumns = 128;
constexpr int kMostTensorWindows = 9;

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

struct PlannedShape {
  int64_t runs = 0;      // of tasks, each for one block in each panel
  int batch = 0;         // tasks that a warp looks up at a time
  bool streams = false;  // the panels of a run are taken together, and not one after the other
};

// How the tensor and expand kernels go through `a`.
struct DenseShape {
  int64_t slab_rows = 0;   // that they take at a time
  bool is_direct = false;  // their product goes straight into the result, and not into sums
  int slices = 1;          // of the sum, each with a place of its own in the sums
  int windows = 0;         // tensor: of a slice
  int row_blocks = 0;      // tensor: blocks that share the rows, for each slice and panel
  double time = 0;         // expected, in microseconds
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
  int threads = 0;           // scan and planned: of a block
  int generation = 0;        // of the loaded code; see tile/choice.h

  PanelShape panel;  // with kPanel, the fields above describe its fallback, the staged kernel
  PlannedShape planned;
  DenseShape dense;

  bool expands() const { return kernel == Kernel::kTensor || kernel == Kernel::kExpand; }
  std::string_view name() const { return kKernelNames.at(static_cast<size_t>(kernel)); }
  std::string describe(const Problem& problem) const;
};

// The blocks of the planned kernel that a multiprocessor holds.
inline int planned_blocks(const Choice& choice) {
  return 65'536 / planned_registers(choice.across / kPlannedGroup) / choice.threads;
}

enum class Setting : uint8_t {
  kRepack,
  kAcross,
  kAlong,
  kChunk,
  kPasses,
  kThreads,
  kCapacity,
  kLockstep,
  kRun,
  kWindows,
  kSlab
};

constexpr std::array<std::string_view, 11> kSettingNames{
    "repack",   "across",   "along", "chunk",   "passes", "threads",
    "capacity", "lockstep", "run",   "windows", "slab"};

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
Choice choose(const Problem& problem, const Gpu& gpu, int generation,
              const Overrides& overrides = {});

// The microseconds that the rule's own choice is expected to take, without any copy of b.
double expected_time(const Problem& problem, const Gpu& gpu, int generation);

}  // namespace spmm::csr
