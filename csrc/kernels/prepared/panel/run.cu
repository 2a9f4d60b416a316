// Runs the panel kernel on a layout that is packed already.
#include "kernels/prepared/launch.h"
#include "kernels/prepared/panel/view.h"

namespace spmm::prepared {

void run_panel(const Product& product, const Launch& launch) {
  const auto& [p, packed, device] = product;
  const csr::PanelLayout layout{nullptr, static_cast<int*>(const_cast<void*>(packed.parts[0])),
                                const_cast<void*>(packed.parts[1])};
  const csr::PanelShape shape = *panel_shape(p, packed.numbers, device);
  launch.run(product, csr::prepacked_panel(p, *device.gpu, shape), &layout);
}

}  // namespace spmm::prepared
