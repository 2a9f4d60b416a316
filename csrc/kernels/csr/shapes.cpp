// Launch shapes, and the cost models behind them. Times in clocks count the cycles of one
// multiprocessor. choice.cpp gives the score of the whole rule; a number here is an estimate unless
// a measurement stands beside it.
#include "kernels/csr/shapes.h"

#include <cmath>
#include <limits>
#include <stdexcept>

#include "kernels/common/repacked.h"
#include "kernels/csr/dense_shapes.h"
#include "kernels/csr/scratch.h"

namespace spmm::csr {
namespace {

constexpr int kWarp = 32;
constexpr int64_t kInt32Limit = (int64_t{1} << 31) - 4096;  // with room to round up

void require(bool condition, const char* message) {
  if (!condition) throw std::invalid_argument(message);
}

int64_t setting(const Overrides& overrides, Setting which, int64_t own, int64_t least,
                int64_t most) {
  const int64_t value = overrides.get(which, own);
  require(least <= value && value <= most, "a setting is out of range");
  return value;
}

int power_of_two(const Overrides& overrides, Setting which, int own, int least, int most) {
  const int64_t value = setting(overrides, which, own, least, most);
  require(value == power_of_two_up_to(value, most), "a count of lanes must be a power of two");
  return static_cast<int>(value);
}

// Copying b costs about four gathers of each of its rows, and saves most where its columns are not
// adjacent: there every element gathered in place costs a whole sector. The thresholds are the
// least columns, multiplications, and entries for each row of b. With the copy, uniform4096x40 at
// 4096 columns takes 188 us on an H100 for a column-major float32 b, against 138 us for a row-major
// one.
bool repack_pays(const Problem& p) {
  if (p.b.col_stride != 1) return p.width >= 3 && p.nnz * p.width >= 1'000'000 && p.nnz >= p.inner;
  return p.width >= 12 && p.nnz * p.width >= 10'000'000 && p.nnz >= 32 * p.inner;
}

void choose_access(const Problem& p, const Overrides& overrides, Choice& choice) {
  const bool in_vectors = has_vector_rows(p.b, p.width, p.dtype);
  const bool is_panel = choice.kernel == Kernel::kPanel;
  const bool needed = (is_panel && !in_vectors) ||
                      ((is_panel || choice.kernel == Kernel::kStaged) && !has_32_bit_row_stride(p));
  const bool wanted = overrides.get(Setting::kRepack, !in_vectors && repack_pays(p) ? 1 : 0) != 0;
  choice.repack = p.inner > 0 && (needed || wanted);
  choice.vector = in_vectors || choice.repack || is_panel ? vector_elements(p.dtype) : 1;
}

// Interleaving lets lanes store side by side where the result's rows are not whole vectors.
bool interleaving_pays(const Problem& p, const Choice& choice) {
  return choice.repack && p.out_col_stride == 1 && p.width % choice.vector != 0;
}

// Where even a 128-byte panel of b outgrows L2, all blocks should work on the same panel at a time.
// A panel of 200,000 rows takes 26 MB.
bool panel_outgrows_l2(const Problem& p) { return p.inner > 200'000; }

// The most lanes across a panel of the staged kernel. Panels of 128 bytes (8 lanes) keep the most
// rows of b in L1. Wider ones spend fewer instructions on each column, which pays for short rows (a
// mean under 64 entries) over a small b (up to 2560 rows), and suit device memory better. Where
// rows do not start on cache lines, each panel also shares a line with the next. The rule misses on
// stencil64 at 100 to 300 columns, which would take 20 to 35% less time on an H100 with narrower
// panels.
int staged_lanes(const Problem& p, int vector) {
  if (vector == 1 || (p.inner <= 2560 && p.mean_row() < 64)) return kWarp;
  if (p.width * element_bytes(p.dtype) % kPanelBytes != 0) return kWarp;
  return panel_outgrows_l2(p) ? 16 : 8;
}

// The staged kernel's time, in units of one entry walked by a group of lanes. Blocks run in waves,
// and a last wave that is nearly empty still costs half of a full one.
double staged_cost(const Problem& p, const Gpu& gpu, const Choice& choice, int64_t panels) {
  constexpr double kStaging = 40;   // bringing a chunk on chip
  constexpr double kFinishing = 4;  // completing the rows that span groups, for each panel
  const double joining = choice.overlap > 0 ? 0 : 20;  // the join kernel
  const int64_t blocks =
      ceil_div(p.nnz, choice.chunk - choice.overlap) * ceil_div(panels, choice.passes) * p.batch;
  const double waves = real(blocks) / (gpu.multiprocessors * kStagedBlocks);
  const double run = real(choice.chunk * choice.across) / kThreads;
  return joining + (waves + std::ceil(waves)) / 2 * (kStaging + choice.passes * (run + kFinishing));
}

void shape_staged(const Problem& p, const Gpu& gpu, const Overrides& overrides, Choice& choice) {
  const int64_t vectors = ceil_div(p.width, choice.vector);
  const int lanes = power_of_two_up_to(vectors, staged_lanes(p, choice.vector));
  choice.across = power_of_two(overrides, Setting::kAcross, lanes, 1, kWarp);
  const int64_t panels = ceil_div(vectors, choice.across);

  // Every group walks a multiple of eight entries. Larger chunks would need over 48 KiB on chip.
  const int64_t step = std::max(kThreads, kThreads / choice.across * 8);
  const int64_t most = choice.across == kWarp ? 1536 : 2048;
  // A block takes up to 4 panels in turn, to stage its chunk once for them all. It takes one where
  // b has so many rows that all blocks should be on the same panel.
  const bool in_step = panel_outgrows_l2(p) || (choice.vector == 1 && p.inner > 32'768);
  const int64_t most_passes = in_step ? 1 : std::min<int64_t>(panels, 4);

  Choice trial = choice;
  double least_cost = std::numeric_limits<double>::infinity();
  for (trial.passes = 1; trial.passes <= most_passes; trial.passes *= 2) {
    for (trial.chunk = step; trial.chunk <= most; trial.chunk += step) {
      for (const int64_t overlap : {int64_t{0}, round_up(std::max<int64_t>(p.longest_row, 0), 8)}) {
        if (2 * overlap > trial.chunk) continue;
        trial.overlap = overlap;
        const double cost = staged_cost(p, gpu, trial, panels);
        if (cost >= least_cost) continue;
        least_cost = cost;
        choice = trial;
      }
    }
  }
  // Neighbouring panels of unaligned rows share lines of the result. Where writing a huge one is
  // most of the work (over 400 MB, and under 10 entries a row), a block takes 512 entries through
  // up to 32 panels, before those lines can leave L2 half done.
  const int64_t row_bytes = p.width * element_bytes(p.dtype);
  if (row_bytes % 32 != 0 && panels > 4 && p.mean_row() < 10 && p.rows * row_bytes > 400'000'000) {
    choice.chunk = 512;
    choice.overlap = 0;
    choice.passes = static_cast<int>(std::min<int64_t>(panels, 32));
  }
  // As the panel kernel's fallback, the staged kernel mostly has nothing to do, and few blocks are
  // quickest at that.
  if (choice.kernel == Kernel::kPanel && panels >= 64) choice.passes *= 2;
  choice.chunk = round_up(setting(overrides, Setting::kChunk, choice.chunk, 1, most), step);
  choice.passes = static_cast<int>(setting(overrides, Setting::kPasses, choice.passes, 1, 1 << 16));
  choice.interleaves = interleaving_pays(p, choice) && choice.across >= kInterleavedVectors;
}

// Cuts the work into whole waves of warps. A warp gets at most 16,384 entries and rows, and at
// least 192, to pay for its search.
void shape_stream(const Problem& p, const Gpu& gpu, const Overrides& overrides, Choice& choice) {
  require(has_32_bit_row_stride(p), "it needs the rows of b to lie under 2 GiB apart");
  const double per_warp =
      real(p.nnz + p.rows) * real(p.batch * p.width) / (gpu.multiprocessors * kStreamWarps);
  const auto chunk = static_cast<int64_t>(std::ceil(per_warp / std::ceil(per_warp / 16'384)));
  choice.chunk = setting(overrides, Setting::kChunk, std::max<int64_t>(chunk, 192), 1, 1 << 20);
}

// A block's threads hold its chunk, the slack, and up to a thread's entries before those, as they
// start on a vector. On the real suite, blocks of 128 or 512 threads take 5% longer.
void shape_scan(const Problem& p, const Overrides& overrides, Choice& choice) {
  require(suits_scan(p), "it needs under 2^31 entries plus rows, and rows of b under 2 GiB apart");
  choice.threads = power_of_two(overrides, Setting::kThreads, kThreads, 2 * kWarp, kThreads);
  const int64_t room = int64_t{choice.threads - 1} * kPerLane;
  // A slack that holds the longest row spares the blocks their letters; else it holds a usual one.
  const int64_t usual = std::clamp<int64_t>(std::llround(p.mean_row()), room / 16, room / 8);
  const int64_t slack = p.longest_row >= 0 && p.longest_row <= room / 8 ? p.longest_row : usual;
  choice.chunk = setting(overrides, Setting::kChunk, room - slack, room / 2 + kWorkStep, room) /
                 kWorkStep * kWorkStep;
}

// Where b stays in L2, if only a panel at a time, a block fills a multiprocessor and keeps its L1
// to itself. Otherwise small blocks go through the tasks in order, on whole rows of b as device
// memory likes them: that takes 6.0 ms on communities2000000x40in500 in place of 7.3.
void shape_planned(const Problem& p, const Gpu& gpu, const Overrides& overrides, Choice& choice) {
  require(suits_planned(p), "it needs a prepared matrix with a plan of rows");
  choice.repack = !has_vector_rows(p.b, p.width, p.dtype) || !has_32_bit_row_stride(p);
  choice.vector = vector_elements(p.dtype);
  choice.chunk = 1;  // each piece has a partial total
  PlannedShape& shape = choice.planned;
  shape.streams = planned_streams(p);

  const int64_t vectors = ceil_div(p.width, choice.vector);
  const bool is_sum = p.reduce == Reduce::kSum || p.reduce == Reduce::kMean;
  // Two lines halve the work on each entry, but also the rows of b that L1 holds. Where long rows
  // or a new order make for reuse, one line is up to 20% faster.
  const bool relies_on_l1 = p.plan.pieces > 0 || p.plan.is_reordered || p.inner > 65'536;
  const int wanted = shape.streams ? kMostPlannedLines : relies_on_l1 ? 1 : 2;
  choice.across = power_of_two(overrides, Setting::kAcross, wanted * kPlannedGroup, kPlannedGroup,
                               kMostPlannedLines * kPlannedGroup);
  // A row of b must hold a whole number of wider panels.
  while (choice.across > kPlannedGroup && (!is_sum || vectors % choice.across != 0))
    choice.across /= 2;

  const int64_t panels = ceil_div(vectors, choice.across) * p.batch;
  const int most = 65'536 / planned_registers(choice.across / kPlannedGroup) / kWarp * kWarp;
  const int64_t work = (p.nnz + 4 * p.rows) * panels;
  // With little work, halves of such a block leave a multiprocessor less idle at their ends.
  const bool is_brief = work < int64_t{16'384} * gpu.multiprocessors;
  const int threads = shape.streams ? 4 * kWarp : is_brief ? most / 2 : most;
  choice.threads =
      static_cast<int>(setting(overrides, Setting::kThreads, threads, kWarp, most) / kWarp * kWarp);

  // Whole waves of blocks, in which a warp gets up to so much work.
  const int64_t each = shape.streams ? 256 : 16'384;
  const int64_t wave = int64_t{gpu.multiprocessors} * planned_blocks(choice);
  const int64_t blocks = round_up(ceil_div(work, each * (choice.threads / kWarp)), wave);
  shape.runs = std::clamp<int64_t>(blocks / panels, 1, p.plan.share_count);
  require(shape.runs * panels < kInt32Limit, "the result is too large for it");
  // Looking up a batch waits for three loads in turn, which about 16 rounds make up for.
  const int64_t rounds = std::max<int64_t>(p.nnz / kWarp / p.plan.task_count, 1);
  shape.batch = static_cast<int>(std::clamp<int64_t>(16 / rounds, 1, kMostPlannedBatch));
}

void shape_dense(const Problem& p, const Gpu& gpu, const Overrides& overrides, Choice& choice) {
  const char* obstacle = dense_obstacle(p, choice.kernel, choice.generation);
  require(obstacle == nullptr, obstacle);
  choice.repack = dense_repacks(p, choice.kernel);
  choice.vector = vector_elements(p.dtype);
  choice.dense = dense_shape(p, choice.kernel, gpu, choice.generation, overrides);
}

void shape_rows(const Problem& p, const Gpu& gpu, const Overrides& overrides, Choice& choice) {
  const bool is_small = p.nnz <= kSmallEntries;
  const int most = choice.kernel == Kernel::kVector ? kWarp / 2 : kWarp;
  const int lanes =
      power_of_two_up_to(ceil_div(p.width, choice.vector), choice.vector == 1 ? most : 8);
  choice.across = power_of_two(overrides, Setting::kAcross, lanes, 1, most);
  if (choice.kernel == Kernel::kBlock) choice.along = kThreads / choice.across;
  if (choice.kernel == Kernel::kVector) {
    // A small product has lanes to spare, and ends when its longest row does. So up to 32,768 rows
    // times lanes across, a row gets a group of lanes for each entry of the mean, and beyond that
    // one for every four.
    const double wanted = p.mean_row() / (p.rows * choice.across <= 32'768 ? 1 : 4);
    const int groups = kWarp / choice.across;
    int along = power_of_two_up_to(std::max<int64_t>(std::llround(wanted), 2), groups);
    // A multiprocessor holds 1024 of the kernel's threads, and a small product should take one
    // wave.
    while (is_small && along > 4 &&
           p.rows * choice.across * along > int64_t{1024} * gpu.multiprocessors) {
      along /= 2;
    }
    choice.along = power_of_two(overrides, Setting::kAlong, along, 1, groups);
  }
  const int teams = kThreads / (choice.across * choice.along);
  // A small product takes each block's rows from all over the matrix, in runs that fill 8 lanes.
  const int run = is_small ? std::max(8 * teams / kThreads, 1) : teams;
  choice.run = std::min(teams, power_of_two(overrides, Setting::kRun, run, 1, kThreads));
  // A chunk is 32 entries for each group of a block's lanes. Without repeats no row is longer than
  // K; where that and the mean are within four chunks, blocks share no rows, and one launch is
  // enough.
  const int64_t chunk = std::max(kThreads / choice.across * 32, 1024);
  const bool shares_rows = std::min(p.nnz, p.inner) > 4 * chunk || p.nnz > 4 * chunk * p.rows;
  choice.chunk = setting(overrides, Setting::kChunk, shares_rows ? chunk : 0, 0, 1 << 30);
  require(ceil_div(p.rows, kThreads / (choice.across * choice.along)) < kInt32Limit / 2,
          "a has too many rows for it");
}

// A card with over 200,000 bytes of shared memory for a block gets a finer ring, whose wider window
// (5 or 6 buffers of 7, against 2 of 3) leaves fewer gaps.
PanelShape panel_ring(const Problem& p, const Gpu& gpu) {
  const bool is_fine = gpu.shared_bytes > 200'000;
  PanelShape shape;
  shape.buffers = is_fine ? kFinePanelBuffers : 3;
  shape.window = !is_fine ? 2 : element_bytes(p.dtype) == 2 ? 6 : 5;
  const int64_t most_rows = (gpu.shared_bytes - kPanelControlBytes) / (shape.buffers * kPanelBytes);
  const int64_t inner = std::max<int64_t>(p.inner, 1);
  const int64_t phases =
      ceil_div(inner, is_fine ? std::min<int64_t>(most_rows, kMaxBoxLines) : most_rows);
  shape.phases = static_cast<int>(std::min<int64_t>(phases, kMaxPanelPhases + 1));
  shape.phase_rows = static_cast<int>(ceil_div(inner, phases));
  return shape;
}

int64_t panel_regions(const Problem& p, int threads) {
  const int64_t panels = ceil_div(p.width * element_bytes(p.dtype), kPanelBytes);
  return ceil_div(p.rows, threads) * panels * (p.shares_a() ? p.batch : 1);
}

// The entries and gaps that a lane gets, among rows with random columns: the mean row, 1.5 standard
// deviations for the longest row of its slice, and 0.6 gaps for each window of phases.
double panel_slots(const Problem& p, const Gpu& gpu) {
  const PanelShape ring = panel_ring(p, gpu);
  return p.mean_row() + 1.5 * std::sqrt(p.mean_row()) + 0.6 * ring.phases / ring.window;
}

double panel_steps(const Problem& p, const Gpu& gpu) {
  return panel_slots(p, gpu) / panel_step_entries(element_bytes(p.dtype));
}

// The panel kernel's time in clocks. For each row, a region takes 1.05 a slot (1.7 in half
// precision) and 6 besides; and it takes 3.5 for each row of b that passes through the ring. Fewer
// than the most threads do not keep shared memory busy, which `idle` charges for. Measured on an
// H100: 127 us in float32 and 104 us in float16, for uniform4096x40 at 4096 columns.
double panel_cost(const Problem& p, const Gpu& gpu, int threads) {
  const double idle = std::sqrt(real(max_panel_threads(element_bytes(p.dtype))) / threads);
  const double per_slot = (element_bytes(p.dtype) == 2 ? 1.7 : 1.05) * (1 + idle) / 2;
  const double rows = real(std::min<int64_t>(threads, p.rows));
  const double region = rows * (per_slot * panel_slots(p, gpu) + 6) + 3.5 * real(p.inner);
  return region * real(ceil_div(panel_regions(p, threads), gpu.multiprocessors));
}

int best_panel_threads(const Problem& p, const Gpu& gpu) {
  const int most = max_panel_threads(element_bytes(p.dtype));
  return panel_cost(p, gpu, most / 2) < panel_cost(p, gpu, most) ? most / 2 : most;
}

// How b's rows are divided into phases on this card, if the panel kernel can take that many.
std::optional<PanelShape> panel_phases_for(const Problem& p, const Gpu& gpu) {
  const PanelShape shape = panel_ring(p, gpu);
  return shape.phases <= kMaxPanelPhases ? std::optional(shape) : std::nullopt;
}

void shape_panel(const Problem& p, const Gpu& gpu, const Overrides& overrides, Choice& choice) {
  PanelShape& panel = choice.panel;
  const std::optional<PanelShape> phased = panel_phases_for(p, gpu);
  require(phased.has_value(), "b has too many rows for it");
  panel = *phased;
  panel.threads = power_of_two(overrides, Setting::kThreads, best_panel_threads(p, gpu), kWarp,
                               max_panel_threads(element_bytes(p.dtype)));
  require(panel_regions(p, panel.threads) < kInt32Limit, "the result is too large for it");
  // Past twice the expected steps, the staged kernel is faster.
  const int64_t wanted =
      std::min<int64_t>(std::llround(2 * panel_steps(p, gpu)) + 8, kMaxPanelCapacity);
  const int64_t capacity = std::clamp<int64_t>(affordable_panel_capacity(p, panel), 0, wanted);
  panel.capacity = setting(overrides, Setting::kCapacity, capacity, 0, kMaxPanelCapacity);
  panel.lockstep = overrides.get(Setting::kLockstep, 0) != 0;
}

}  // namespace

bool fits_32_bits(const Problem& p) {
  return p.rows < kInt32Limit && p.inner < kInt32Limit &&
         p.width * element_bytes(p.dtype) < kInt32Limit;
}

bool has_32_bit_row_stride(const Problem& p) {
  return p.b.row_stride * element_bytes(p.dtype) < kInt32Limit;
}

bool suits_scan(const Problem& p) {
  return fits_32_bits(p) && has_32_bit_row_stride(p) && p.nnz + p.rows < kInt32Limit - 4096;
}

bool suits_planned(const Problem& p) {
  return p.plan.tasks != nullptr && fits_32_bits(p) && !p.col.is_int64 && p.nnz > 0 &&
         p.nnz < kInt32Limit;
}

// Short rows do not use a panel of b often enough to pay for reading it in single lines.
bool planned_streams(const Problem& p) {
  const bool fits = real(p.inner) * real(p.width * element_bytes(p.dtype)) < 45e6;
  return !fits && (p.mean_row() < 64 || p.inner > 250'000);
}

bool takes_panel(const Problem& p, const Gpu& gpu) {
  if (real(p.longest_row) > 2 * p.mean_row() + 32) return false;  // it would give way to `staged`
  if (p.width * element_bytes(p.dtype) < kPanelBytes) return false;
  const std::optional<PanelShape> ring = panel_phases_for(p, gpu);
  if (!ring) return false;
  if (!has_vector_rows(p.b, p.width, p.dtype) && !repack_pays(p)) return false;
  if (real(affordable_panel_capacity(p, *ring)) < 1.5 * panel_steps(p, gpu)) {
    return false;
  }
  // On an odd width `staged` takes its widest panels, of which L1 holds fewer rows, and is charged
  // a fifth more. On an H100 the choice is over 10% off in about one in eight of the 102 odd-width
  // cases that the rule was fitted on.
  const double odd = p.width % vector_elements(p.dtype) == 0 ? 1 : 1.2;
  // Both times are in clocks. `staged` has a fixed cost of 20,000.
  const double staged = scattering_clocks(p, gpu) +
                        odd * (20'000 + staged_clocks(p, gpu) * real(p.shares_a() ? p.batch : 1));
  constexpr double kMargin = 1.12;  // allows for rows that are less even than random ones
  return kMargin * panel_clocks(p, gpu) < staged;
}

double scattering_clocks(const Problem& p, const Gpu& gpu) {
  return p.out_col_stride == 1 ? 0 : 2.5 * real(p.rows * p.width) / gpu.multiprocessors;
}

double staged_clocks(const Problem& p, const Gpu& gpu) {
  // For each 128 bytes of width, an entry takes 2.1 clocks (3.1 in half precision) and a row 12. An
  // entry takes 0.8 more where it misses L1, which is taken to hold half the card's shared memory.
  const double missing =
      std::max(0.0, 1 - 0.5 * gpu.shared_bytes / real(std::max<int64_t>(p.inner, 1) * kPanelBytes));
  const double per_entry = (element_bytes(p.dtype) == 2 ? 3.1 : 2.1) + 0.8 * missing;
  const double panels = real(p.width * element_bytes(p.dtype)) / kPanelBytes;
  return panels * (per_entry * real(p.nnz) + 12 * real(p.rows)) / gpu.multiprocessors;
}

// Packing has a fixed cost of 10,000, and the multiprocessors share 6 for each entry and 250 for
// each row. On an H100, it takes 11 us of the 138 for uniform4096x40 at 4096 columns.
double panel_clocks(const Problem& p, const Gpu& gpu) {
  const double packing = 10'000 + (6 * real(p.nnz) + 250 * real(p.rows)) / gpu.multiprocessors;
  return packing + panel_cost(p, gpu, best_panel_threads(p, gpu));
}

// The factors are estimates, in clocks for each entry or output. Arithmetic is the limit only in
// float64, on the cards that have few units for it.
double gathering_time(const Problem& p, const Gpu& gpu) {
  const double multiplying =
      p.dtype == DType::kFloat64 ? real(p.nnz) * real(p.width) / gpu.products(p.dtype) : 0;
  if (takes_panel(p, gpu)) {
    const double share = element_bytes(p.dtype) == 2 ? 0.95 : 0.85;
    return 8 + std::max(share * panel_clocks(p, gpu) / gpu.clocks(), multiplying);
  }
  const double reading = real(p.nnz) * (4 + element_bytes(p.dtype)) / gpu.bytes();
  const double staging = real(p.nnz) * (p.width == 1 ? 0.55 : 1.2) / gpu.multiprocessors;
  const double clocks = 1.15 * staged_clocks(p, gpu) + staging + scattering_clocks(p, gpu);
  return 3 +
         std::max({reading, clocks * real(p.batch) / gpu.clocks(), multiplying * real(p.batch)});
}

void shape_launch(const Problem& p, const Gpu& gpu, const Overrides& overrides, Choice& choice) {
  const Kernel kernel = choice.kernel;
  if (kernel == Kernel::kThread || kernel == Kernel::kVector || kernel == Kernel::kBlock) {
    choose_access(p, overrides, choice);
    return shape_rows(p, gpu, overrides, choice);
  }
  require(fits_32_bits(p), "it needs fewer than 2^31 rows in a and b, and rows of b under 2 GiB");
  if (choice.expands()) return shape_dense(p, gpu, overrides, choice);
  if (kernel == Kernel::kPlanned) return shape_planned(p, gpu, overrides, choice);
  if (kernel == Kernel::kScan) return shape_scan(p, overrides, choice);
  if (kernel == Kernel::kStream) return shape_stream(p, gpu, overrides, choice);
  choose_access(p, overrides, choice);
  if (kernel == Kernel::kPanel) shape_panel(p, gpu, overrides, choice);
  shape_staged(p, gpu, overrides, choice);
}

}  // namespace spmm::csr
