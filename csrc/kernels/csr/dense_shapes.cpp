// Times are microseconds, fitted on an H100 to 16 products from 512 x 512 to 4096 x 4096, with 32
// to 4096 columns.
#include "kernels/csr/dense_shapes.h"

#include "kernels/common/repacked.h"
#include "kernels/common/slabs.h"
#include "kernels/csr/scratch.h"
#include "kernels/csr/shapes.h"
#include "kernels/tile/choice.h"

namespace spmm::csr {
namespace {

constexpr double kLaunch = 1.7;

bool can_be_direct(const Problem& p) {
  return p.is_plain_sum() && p.has_aligned_output(vector_elements(p.dtype), element_bytes(p.dtype));
}

// As few slabs as the scratch memory allows, and as the repair kernel can count the vectors of.
int64_t slab_rows(const Problem& p, const DenseShape& shape, int64_t expanded_bytes,
                  const Overrides& overrides) {
  const int64_t row_bytes =
      expanded_bytes + (shape.is_direct ? 0 : shape.slices * sums_pitch(p) * 4);
  const int64_t most = std::min(std::min(budget(p), kSlabBytes) / std::max<int64_t>(row_bytes, 1),
                                (int64_t{1} << 31) / sums_pitch(p));
  const int64_t own = std::max<int64_t>(most, 1);
  const int64_t rows = std::clamp<int64_t>(overrides.get(Setting::kSlab, own), 1, own);
  const int64_t even = ceil_div(p.rows, ceil_div(p.rows, rows));
  return std::min({round_up(even, 2 * int64_t{kTensorRows}), rows, p.rows});
}

double repairing_time(const Problem& p, const Gpu& gpu, const DenseShape& shape) {
  const int64_t bytes = element_bytes(p.dtype) + (shape.is_direct ? 0 : 4 * shape.slices);
  return kLaunch * real(ceil_div(p.rows, shape.slab_rows)) +
         real(p.rows) * real(p.width * bytes) / (1.5 * gpu.bytes());
}

DenseShape tensor_shape(const Problem& p, const Gpu& gpu, int windows, const Overrides& overrides) {
  DenseShape shape;
  shape.windows = windows;
  shape.slices = static_cast<int>(ceil_div(p.inner, int64_t{windows} * kWindow));
  shape.is_direct = shape.slices == 1 && can_be_direct(p);
  shape.slab_rows = slab_rows(p, shape, 0, overrides);
  const int64_t regions = ceil_div(shape.slab_rows, kTensorRows);
  const int64_t columns = ceil_div(p.width, kTensorColumns) * shape.slices;
  shape.row_blocks =
      static_cast<int>(std::clamp<int64_t>(gpu.multiprocessors / columns, 1, regions));

  // A block loads its windows of b once. For each region it then finds and scatters the entries,
  // multiplies, and stores.
  const double entries = p.mean_row() * kTensorRows / shape.slices;
  const double searching = shape.slices > 1 && p.plan.window_starts == nullptr ? 1 : 0;
  const double region = 0.7 + searching + 0.17 * windows + entries / 2800;
  const double block = 0.2 * windows + real(ceil_div(regions, shape.row_blocks)) * region;
  const int64_t waves = ceil_div(columns * shape.row_blocks, gpu.multiprocessors);
  shape.time = real(ceil_div(p.rows, shape.slab_rows)) * (kLaunch + real(waves) * block) +
               repairing_time(p, gpu, shape);
  return shape;
}

DenseShape expand_shape(const Problem& p, const Gpu& gpu, int generation,
                        const Overrides& overrides) {
  const int bytes = element_bytes(p.dtype);
  DenseShape shape;
  shape.is_direct = can_be_direct(p);
  shape.slab_rows = slab_rows(p, shape, repacked_pitch(p.inner, p.dtype) * bytes, overrides);
  const double slabs = real(ceil_div(p.rows, shape.slab_rows));
  const double elements = real(p.rows) * real(p.inner);

  // Each block of the expansion reads its whole row, and takes 0.35 us of a multiprocessor at
  // least.
  const double turns = real(ceil_div(p.inner, kExpandedColumns));
  const double expanding =
      std::max((turns * real(p.nnz) * (4 + bytes) + elements * bytes) / gpu.bytes(),
               0.35 * turns * real(p.rows) / gpu.multiprocessors);
  const double rate = 0.99 * gpu.products(p.dtype);  // as fitted
  const double reading = (elements + slabs * real(p.inner) * real(p.width)) * bytes / gpu.bytes();
  const double multiplying =
      p.dtype == DType::kFloat32
          ? slabs * tile::expected_time(split_problem(p, shape.slab_rows), gpu, generation, 1)
          : 2 * kLaunch * slabs + std::max(reading, elements * real(round_up(p.width, 64)) / rate);
  shape.time = kLaunch * slabs + expanding + multiplying + repairing_time(p, gpu, shape);
  return shape;
}

}  // namespace

const char* dense_obstacle(const Problem& p, Kernel kernel, int generation) {
  if (p.reduce != Reduce::kSum && p.reduce != Reduce::kMean) return "it takes only sums and means";
  if (p.batch != 1) return "it takes no batch";
  if (!fits_32_bits(p) || p.inner == 0 || p.inner > int64_t{65'535} * kWindow ||
      p.width > 1 << 22) {
    return "it needs b to have 1 to 4 million rows and columns, and a under 2^31 rows";
  }
  if (kernel == Kernel::kTensor) {
    const int64_t slices = ceil_div(p.inner, int64_t{kMostTensorWindows} * kWindow);
    if (slices * sums_pitch(p) * 4 > budget(p)) return "one row's sums outgrow the scratch memory";
    const bool suits = element_bytes(p.dtype) == 2 && generation >= tile::kHopper;
    return suits && p.nnz > 0 && p.nnz < int64_t{1} << 30
               ? nullptr
               : "it needs half precision, sm_90a and 1 to 2^30 entries";
  }
  const bool suits = p.dtype != DType::kFloat64 && generation >= tile::kAmpere;
  return suits ? nullptr : "it needs sm_80 or later, and does not take float64";
}

DenseShape dense_shape(const Problem& p, Kernel kernel, const Gpu& gpu, int generation,
                       const Overrides& overrides) {
  const int64_t most = std::min<int64_t>(ceil_div(p.inner, kWindow), kMostTensorWindows);
  const auto with_windows = [&](int64_t own) {
    const int64_t windows = std::clamp<int64_t>(overrides.get(Setting::kWindows, own), 1, most);
    return tensor_shape(p, gpu, static_cast<int>(windows), overrides);
  };
  DenseShape best =
      kernel == Kernel::kExpand ? expand_shape(p, gpu, generation, overrides) : with_windows(most);
  for (int64_t windows = 1; kernel == Kernel::kTensor && windows < most; ++windows) {
    if (const DenseShape shape = with_windows(windows); shape.time < best.time) best = shape;
  }
  return best;
}

bool dense_repacks(const Problem& p, Kernel kernel) {
  return (kernel == Kernel::kExpand && blas_inner(p) != p.inner) ||
         !has_vector_rows(p.b, p.width, p.dtype) || !has_32_bit_row_stride(p) ||
         (p.inner > 1 && p.b.row_stride < p.width);
}

tile::Problem split_problem(const Problem& p, int64_t rows) {
  tile::Problem t;
  t.rows = static_cast<int>(rows);
  t.inner = static_cast<int>(p.inner);
  t.width = static_cast<int>(round_up(p.width, vector_elements(p.dtype)));
  t.w = {nullptr, 0, repacked_pitch(p.inner, p.dtype), 1};
  t.a = {nullptr, 0, sums_pitch(p), 1};
  return t;
}

}  // namespace spmm::csr
