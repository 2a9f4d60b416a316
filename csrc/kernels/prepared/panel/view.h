#pragma once

#include "kernels/csr/shapes.h"
#include "kernels/prepared/layout.h"

namespace spmm::prepared {

// The kernel's shape for a layout with these numbers; nothing on a card with other shared memory
// than the one that it was packed for.
inline std::optional<csr::PanelShape> panel_shape(const csr::Problem& p, const Numbers& numbers,
                                                  const Device& device) {
  const int64_t phase_rows = numbers[0], window = numbers[1], capacity = numbers[2];
  std::optional<csr::PanelShape> shape;
  if (device.gpu) shape = csr::panel_phases_for(p, *device.gpu);
  if (!shape || shape->phase_rows != phase_rows || shape->window < window || capacity < 0 ||
      capacity > csr::kMaxPanelCapacity) {
    return std::nullopt;
  }
  shape->capacity = capacity;
  return shape;
}

// Packs valid arrays on the host, into the very bytes that csr::launch_panel_pack writes. `table`
// and `steps` start as zeros.
void pack_panel_on_cpu(const csr::Problem& problem, const csr::PanelShape& shape, int32_t* table,
                       void* steps);

}  // namespace spmm::prepared
