// Slices of rows, sorted by length, for the panel kernel, which then packs nothing in the call.
// kernels/csr/panel_layout.cuh describes the parts.
#include "kernels/csr/shapes.h"
#include "kernels/prepared/costs.h"
#include "kernels/prepared/panel/view.h"

namespace spmm::prepared {

void run_panel(const Product& product, const Launch& launch);

namespace {

constexpr Part kParts[] = {{"table", Element::kInt32}, {"steps", Element::kInt32}};
constexpr std::string_view kNumbers[] = {"phase_rows", "window", "capacity"};

std::optional<Sizes> sizes(const csr::Problem& p, const Numbers& numbers, const Device& device) {
  const std::optional<csr::PanelShape> shape = panel_shape(p, numbers, device);
  if (!shape) return std::nullopt;
  const int64_t slices = ceil_div(p.rows, csr::kSliceRows);
  return Sizes{slices * shape->table_words(),
               slices * shape->stored_steps() * csr::panel_step_bytes(p.dtype) / 4};
}

// A minimum needs negated weights, and the layout holds them as they are. A mean and a maximum read
// the lengths of the rows from the row pointers.
bool can_run(const Product& product) {
  const csr::Problem& p = product.problem;
  const bool reduces =
      p.reduce == Reduce::kSum || (p.reduce != Reduce::kMin && p.crow.data != nullptr);
  return product.device.gpu && csr::panel_phases_for(p, *product.device.gpu) && reduces &&
         csr::fits_32_bits(p) && p.batch * p.rows * p.width < int64_t{1} << 36;
}

// An H100 takes 127 us for 4096 x 4096 with 40 entries a row and 4096 columns in float32, and 104
// in float16. The factors are estimates.
double expected_time(const Product& product) {
  const csr::Problem& p = product.problem;
  return 8 + repacking_time(p) +
         (element_bytes(p.dtype) == 2 ? 0.95 : 0.85) *
             csr::packed_panel_clocks(p, *product.device.gpu) / kClocksPerMicrosecond;
}

constexpr Path kPaths[] = {{"panel", can_run, expected_time, SPMM_IF_CUDA(run_panel)}};

}  // namespace

extern const Layout kPanel{.name = "panel",
                           .id = 2,
                           .version = 1,
                           .parts = kParts,
                           .numbers = kNumbers,
                           .sizes = sizes,
                           .paths = kPaths};

}  // namespace spmm::prepared
