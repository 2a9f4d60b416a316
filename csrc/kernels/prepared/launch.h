// What a path needs to enqueue its kernels.
#pragma once

#include "kernels/csr/run.h"
#include "kernels/prepared/layout.h"
#include "kernels/tile/run.h"

namespace spmm::prepared {

struct Launch : Context {
  void run(const Device& device, const tile::Problem& problem) const {
    const tile::Choice choice = tile::choose(problem, *device.gpu, device.generation);
    tile::run(problem, choice, *device.gpu, allocate(tile::scratch_bytes(problem, choice)), stream);
  }
};

}  // namespace spmm::prepared
