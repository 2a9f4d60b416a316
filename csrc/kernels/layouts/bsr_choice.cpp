#include "kernels/layouts/bsr.h"
#include "kernels/tile/choice.h"

namespace spmm::layouts {

int strip_rows(const csr::Problem& p, int64_t height, int64_t width, int generation) {
  constexpr int64_t kMost = int64_t{1} << 30;
  constexpr int64_t kMostAlongGrid = 65535;
  const bool suits = generation >= tile::kAmpere && element_bytes(p.dtype) == 2 &&
                     p.reduce == Reduce::kSum && height % kSlice == 0 && width % kSlice == 0 &&
                     p.width % vector_elements(p.dtype) == 0;
  const bool fits = p.rows < kMost && p.inner < kMost && p.nnz / height < kMost * kSlice &&
                    p.batch <= kMostAlongGrid && p.width <= kMostAlongGrid * kPanelColumns;
  if (!suits || !fits) return 0;
  // One thread block walks a whole row, where the CSR kernels share it out. That wins where rows
  // are long and the result is too small to fill the card. Both limits are estimates.
  const double outputs = static_cast<double>(p.rows * p.width) * static_cast<double>(p.batch);
  if (p.mean_row() > 2048 && outputs < 32'768) return 0;
  return height % 64 == 0 ? 64 : height % 32 == 0 ? 32 : 16;
}

}  // namespace spmm::layouts
