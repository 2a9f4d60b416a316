// Runs the stateless kernel that their own rule picks.
#include "kernels/prepared/launch.h"

namespace spmm::prepared {

void run_csr(const Product& product, const Launch& launch) {
  launch.run(product, csr::choose(product.problem, *product.device.gpu));
}

}  // namespace spmm::prepared
