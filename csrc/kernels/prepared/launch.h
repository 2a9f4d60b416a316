// What a path needs to enqueue its kernels.
#pragma once

#include <cuda_runtime_api.h>

#include <functional>

#include "kernels/csr/run.h"
#include "kernels/prepared/layout.h"
#include "kernels/tile/run.h"

namespace spmm::prepared {

struct Launch {
  cudaStream_t stream;
  // Gives 256-byte aligned scratch memory of so many bytes, which lasts until the path returns.
  std::function<void*(int64_t)> allocate;

  void run(const Product& product, const csr::Choice& choice) const {
    const csr::Scratch scratch = csr::plan_scratch(product.problem, choice);
    csr::run(product.problem, choice, *product.device.gpu, scratch, allocate(scratch.bytes),
             stream);
  }

  void run(const Device& device, const tile::Problem& problem) const {
    const tile::Choice choice = tile::choose(problem, *device.gpu, device.generation);
    tile::run(problem, choice, *device.gpu, allocate(tile::scratch_bytes(problem, choice)), stream);
  }
};

}  // namespace spmm::prepared
