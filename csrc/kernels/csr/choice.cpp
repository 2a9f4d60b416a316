// The rule that picks a CSR kernel; docs/kernels.md states it in words. The thresholds were fitted
// on Hopper, and only the whole rule has a score: on an H100, its choice is within 10% of the best
// forced kernel in 115 of the 120 cases of the sweep of unusual shapes, with which it was tuned,
// and 52% off at worst. Each threshold by itself is an estimate.
#include "kernels/csr/choice.h"

#include <sstream>
#include <stdexcept>

#include "kernels/csr/dense_shapes.h"
#include "kernels/csr/shapes.h"

namespace spmm::csr {
namespace {

struct Pick {
  Kernel kernel;
  const char* reason;
};

// The work of so many entries in a row kernel, in lane-loads: one for each entry and each lane
// across a panel of columns. A panel has up to 32 lanes of single elements, or 8 of vectors.
double row_work(const Problem& p, int64_t entries) {
  const bool in_scalars = p.b.col_stride == 1 && !has_vector_rows(p.b, p.width, p.dtype);
  const int64_t lanes = in_scalars
                            ? std::min<int64_t>(p.width, 32)
                            : std::min<int64_t>(ceil_div(p.width, vector_elements(p.dtype)), 8);
  return static_cast<double>(entries) * static_cast<double>(lanes);
}

// Up to a mean of 3 entries, a row is too short to share among lanes.
Pick pick_row_kernel(const Problem& p, const char* reason) {
  return {p.mean_row() <= 3 ? Kernel::kThread : Kernel::kVector, reason};
}

constexpr Pick kLongRows{Kernel::kBlock,
                         "the rows are long, and few enough to have a block each at once"};

// A row without repeats has at most K entries, so no block gets over 16,384 lane-loads.
bool has_few_long_rows(const Problem& p, const Gpu& gpu) {
  return row_work(p, p.inner) <= 16'384 &&
         p.rows * p.batch <= int64_t{gpu.multiprocessors} * kStagedBlocks;
}

// The faster of the tensor and expand kernels, if it is expected to beat the gather by 15%. The
// gather's model leaves out 2 us for the join. Where under a hundredth of `a` is stored or b is
// narrow, neither can.
std::optional<std::pair<Kernel, double>> dense_winner(const Problem& p, const Gpu& gpu,
                                                      int generation) {
  if (!p.may_expand || p.width < 16 || 100 * p.mean_row() < static_cast<double>(p.inner)) {
    return std::nullopt;
  }
  std::optional<std::pair<Kernel, double>> best;
  for (const Kernel kernel : {Kernel::kTensor, Kernel::kExpand}) {
    if (dense_obstacle(p, kernel, generation) != nullptr) continue;
    const double time = dense_shape(p, kernel, gpu, generation).time;
    if (!best || time < best->second) best = {kernel, time};
  }
  return best && 1.15 * best->second < gathering_time(p, gpu) + 2 ? best : std::nullopt;
}

// The scan kernel is the fastest while its blocks all run at once. From about 4 million entries
// they run in waves on an H100, and the stream kernel is ahead.
Pick pick_for_vector(const Problem& p, const Gpu& gpu) {
  const int64_t entries = p.nnz * p.batch;
  if (!has_32_bit_row_stride(p)) return {Kernel::kStaged, "the elements of b lie far apart"};
  const bool is_large = entries > 3'500'000 || !suits_scan(p);
  if (!is_large && p.mean_row() >= 512 && has_few_long_rows(p, gpu)) return kLongRows;
  // At 1/16 dense no row is over 16 times the mean, and 8 rows a multiprocessor keep the card busy.
  const bool is_dense = entries > 1'000'000 && 16 * p.mean_row() >= static_cast<double>(p.inner);
  const bool is_even =
      !is_large && p.longest_row >= 0 && static_cast<double>(p.longest_row) <= 2 * p.mean_row();
  if ((is_dense || is_even) && p.mean_row() >= 128 &&
      p.rows * p.batch >= int64_t{gpu.multiprocessors} * 8) {
    return {Kernel::kVector, "b is a vector, the rows are long, and none is far above the mean"};
  }
  if (is_large) return {Kernel::kStream, "b is a vector, so reading a is most of the work"};
  return {Kernel::kScan, "b is a vector, and one short launch is fastest"};
}

// The row kernels start 2 to 3 us sooner, but a block takes its long rows one by one. They get only
// products in which that is still quick.
std::optional<Pick> pick_for_small(const Problem& p, const Gpu& gpu) {
  // On an H200, `staged` writes a million empty rows 1.1 to 3.8 times as fast.
  if (p.rows - p.nnz > 1 << 19) return std::nullopt;
  // One block would take longer over a row than `staged` over all. Unless the longest is known, it
  // is taken to be twice the mean.
  const int64_t longest =
      p.longest_row >= 0 ? p.longest_row : 2 * p.nnz / std::max<int64_t>(p.rows, 1);
  const bool in_vectors = has_vector_rows(p.b, p.width, p.dtype);
  const auto work = [&](int64_t entries) {  // so small a product does not copy b
    return in_vectors ? row_work(p, entries) : real(entries * std::min<int64_t>(p.width, 32));
  };
  if (work(longest) > 8192) return std::nullopt;
  const bool is_safe = p.longest_row >= 0 || work(std::min(p.nnz, p.inner)) <= 16'384;
  const bool has_few_rows =
      is_safe && p.nnz <= 16'384 &&
      p.rows * p.batch * ceil_div(p.width, 32) <= int64_t{2} * kStagedBlocks * gpu.multiprocessors;
  if (has_few_rows && longest >= 32) return kLongRows;
  const double products = static_cast<double>(p.nnz * p.batch) * static_cast<double>(p.width);
  const bool is_narrow = p.width <= 64 && row_work(p, p.nnz) <= 100'000 && p.nnz <= 16'384;
  // Rows are short on the whole, and the longest is known to be or, without repeats, is within K.
  const bool is_bounded = p.longest_row >= 0 ? p.longest_row <= 48 : p.inner <= 2048;
  if (in_vectors && is_bounded && p.width * element_bytes(p.dtype) >= 256 && p.mean_row() <= 24 &&
      p.nnz <= 65'536 && products <= 16e6) {
    return Pick{Kernel::kThread, "the product is small, and no row can be very long"};
  }
  if (is_narrow || has_few_rows ||
      (in_vectors && p.rows <= 4096 && p.nnz <= 4096 && products <= 1e6)) {
    return pick_row_kernel(p, "the product is so small that the shortest path to b wins");
  }
  // Where the longest row is known to take at most 384 lane-loads, ten times the work is safe.
  if (p.longest_row >= 0 && p.width <= 32 && row_work(p, p.nnz * p.batch) <= 1'000'000 &&
      row_work(p, p.longest_row) <= 384) {
    return pick_row_kernel(p, "the product is small, and no row is long");
  }
  return std::nullopt;
}

// Its groups of lanes span a cache line, so a narrower b wastes them. On the real suite in float32
// it is up to 36% faster than `staged` where no row is cut into pieces, and up to 25% slower where
// some are; in half precision it gains on those too, from four lines.
const char* why_planned(const Problem& p) {
  if (!suits_planned(p) || p.out_col_stride != 1) return nullptr;
  const int64_t row_bytes = p.width * element_bytes(p.dtype);
  if (p.plan.is_reordered && row_bytes >= (planned_streams(p) ? 32 : kPanelBytes)) {
    return "the plan has an order of rows in which neighbours share rows of b";
  }
  const bool suits =
      !planned_streams(p) && row_bytes % kPanelBytes == 0 && has_vector_rows(p.b, p.width, p.dtype);
  const bool is_wide_half = element_bytes(p.dtype) == 2 && row_bytes >= 4 * int64_t{kPanelBytes};
  return suits && (p.plan.pieces == 0 || is_wide_half)
             ? "the plan gives each warp rows of one length, with nothing to search for"
             : nullptr;
}

Pick pick(const Problem& p, const Gpu& gpu, int generation) {
  if (!fits_32_bits(p)) return pick_row_kernel(p, "the sizes need 64-bit indexing throughout");
  if (p.width == 1) return pick_for_vector(p, gpu);
  if (const std::optional<Pick> small = pick_for_small(p, gpu)) return *small;
  if (const auto dense = dense_winner(p, gpu, generation)) {
    return {dense->first, "a is so dense that the tensor cores win, even with its zeros"};
  }
  if (p.width <= 32 && p.mean_row() >= 128 && has_few_long_rows(p, gpu)) return kLongRows;
  if (takes_panel(p, gpu)) {
    return {Kernel::kPanel,
            "b is wide, and each of its rows is reused often enough to keep on chip"};
  }
  if (const char* reason = why_planned(p)) return {Kernel::kPlanned, reason};
  return {Kernel::kStaged, "equal shares of entries keep every multiprocessor busy on any rows"};
}

}  // namespace

double expected_time(const Problem& p, const Gpu& gpu, int generation) {
  const auto dense = dense_winner(p, gpu, generation);
  if (dense) return dense->second;
  // Few entries make few blocks of `staged`, whose warps store a transposed result row by row.
  const bool is_serial =
      p.out_col_stride != 1 && (p.nnz <= 4096 || p.mean_row() < 2) && !pick_for_small(p, gpu);
  return gathering_time(p, gpu) + (is_serial ? std::min(3 + real(p.rows) / 100, 12.0) : 0);
}

Choice choose(const Problem& p, const Gpu& gpu, int generation, const Overrides& overrides) {
  const Pick picked =
      overrides.kernel ? Pick{*overrides.kernel, "it was asked for"} : pick(p, gpu, generation);
  Choice choice;
  choice.kernel = picked.kernel;
  choice.reason = picked.reason;
  choice.generation = generation;
  shape_launch(p, gpu, overrides, choice);
  const bool cuts_entries = choice.chunk > 0 && choice.kernel != Kernel::kPlanned;
  if (cuts_entries && (p.nnz + p.rows) / choice.chunk >= int64_t{1} << 29) {
    throw std::invalid_argument("a has too many entries for it");
  }
  return choice;
}

std::string Choice::describe(const Problem& p) const {
  std::ostringstream text;
  text.setf(std::ios::fixed);
  text.precision(1);
  text << reason << " (" << p.mean_row() << " entries per row, width " << p.width << "; ";
  if (kernel == Kernel::kPanel) {
    text << panel.threads << " rows per block; staged takes over if the rows prove uneven";
  } else if (kernel == Kernel::kStream || kernel == Kernel::kScan) {
    text << chunk << " entries and rows per " << (kernel == Kernel::kScan ? "block" : "warp");
  } else if (expands()) {
    text << dense.time << " us expected, in slabs of " << dense.slab_rows
         << " rows; slices: " << dense.slices;
  } else if (kernel == Kernel::kPlanned) {
    text << planned.runs << " runs of tasks, panels of " << across * vector << " columns";
  } else if (kernel == Kernel::kStaged) {
    text << chunk << " entries per block, panels of " << across * vector << " columns";
  } else {
    text << along << " x " << across << " lanes per row";
  }
  text << (repack ? "; b is first copied into aligned rows)" : ")");
  return text.str();
}

}  // namespace spmm::csr
