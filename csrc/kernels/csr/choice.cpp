// The rule that picks a CSR kernel; docs/kernels.md states it in words. The thresholds were fitted
// on Hopper, and only the whole rule has a score: on an H100, its choice is within 10% of the best
// forced kernel in 115 of the 120 cases of the sweep of unusual shapes, with which it was tuned,
// and 21% off at worst. Each threshold by itself is an estimate.
#include "kernels/csr/choice.h"

#include <sstream>
#include <stdexcept>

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

// Up to a mean of 3 entries, a row is too short to share among lanes. The rule cannot see where the
// entries lie: a narrow band times a vector runs 1.5 times as fast with kThread on an H100.
Pick pick_row_kernel(const Problem& p, const char* reason) {
  return {p.mean_row() <= 3 ? Kernel::kThread : Kernel::kVector, reason};
}

Pick pick(const Problem& p, const Gpu& gpu) {
  if (!fits_32_bits(p)) return pick_row_kernel(p, "the sizes need 64-bit indexing throughout");

  // The row kernels start 2 to 3 us sooner, but a block takes its long rows one by one. They get
  // only products in which that is still quick: narrow ones of up to 100,000 lane-loads, and tiny
  // ones of up to a million multiplications.
  const bool is_narrow = p.width <= 64 && row_work(p, p.nnz) <= 100'000 && p.nnz <= 16'384;
  const bool is_tiny = has_vector_rows(p.b, p.width, p.dtype) && p.rows <= 4096 && p.nnz <= 4096 &&
                       static_cast<double>(p.nnz * p.batch) * static_cast<double>(p.width) <= 1e6;
  if (is_narrow || is_tiny) {
    return pick_row_kernel(p, "the product is so small that the shortest path to b wins");
  }
  // Where the longest row is known to take at most 384 lane-loads, ten times the work is safe.
  if (p.longest_row >= 0 && p.width <= 32 && row_work(p, p.nnz * p.batch) <= 1'000'000 &&
      row_work(p, p.longest_row) <= 384) {
    return pick_row_kernel(p, "the product is small, and no row is long");
  }
  // A row without repeats has at most K entries, so no block gets over 16,384 lane-loads.
  if (p.width <= 32 && p.mean_row() >= 128 && row_work(p, p.inner) <= 16'384 &&
      p.rows * p.batch <= int64_t{gpu.multiprocessors} * kStagedBlocks) {
    return {Kernel::kBlock, "the rows are long, and few enough to have a block each at once"};
  }
  // At 1/16 dense no row is over 16 times the mean, and 8 rows a multiprocessor keep the card busy.
  if (p.width == 1 && p.mean_row() >= 128 && 16 * p.mean_row() >= static_cast<double>(p.inner) &&
      p.rows * p.batch >= int64_t{gpu.multiprocessors} * 8) {
    return {Kernel::kVector,
            "b is a vector, and a is so dense that no row can be far above the mean"};
  }
  if (p.width == 1 && p.mean_row() >= 512 && p.nnz * p.batch < 4'000'000) {
    return {Kernel::kBlock, "b is a vector, and the rows are long enough to keep a block busy"};
  }
  if (p.width == 1 && p.nnz * p.batch <= kSmallEntries && p.inner <= 8192 && p.rows <= 16'384) {
    return pick_row_kernel(p, "b is a short vector, and one launch beats two");
  }
  // The stream kernel's work is entries plus rows. On an H100 it runs at 0.96x and 0.97x cuSPARSE
  // on stencil100 and rmat20. Near a million entries, latency holds the rule's choice as low as
  // 0.70x.
  if (p.width == 1 && (p.nnz + p.rows) * p.batch >= 1'300'000 && has_32_bit_row_stride(p)) {
    return {Kernel::kStream, "b is a vector, so reading a is most of the work"};
  }
  if (takes_panel(p, gpu)) {
    return {Kernel::kPanel,
            "b is wide, and each of its rows is reused often enough to keep on chip"};
  }
  return {Kernel::kStaged, "equal shares of entries keep every multiprocessor busy on any rows"};
}

}  // namespace

Choice choose(const Problem& p, const Gpu& gpu, const Overrides& overrides) {
  const Pick picked = overrides.kernel ? Pick{*overrides.kernel, "it was asked for"} : pick(p, gpu);
  Choice choice;
  choice.kernel = picked.kernel;
  choice.reason = picked.reason;
  shape_launch(p, gpu, overrides, choice);
  if (choice.chunk > 0 && (p.nnz + p.rows) / choice.chunk >= int64_t{1} << 29) {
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
  } else if (kernel == Kernel::kStream) {
    text << chunk << " entries and rows per warp";
  } else if (kernel == Kernel::kStaged) {
    text << chunk << " entries per block, panels of " << across * vector << " columns";
  } else {
    text << along << " x " << across << " lanes per row";
  }
  text << (repack ? "; b is first copied into aligned rows)" : ")");
  return text.str();
}

}  // namespace spmm::csr
