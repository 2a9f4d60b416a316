// What the CUDA sides of the operators share.
#pragma once

#include <ATen/core/Tensor.h>
#include <ATen/cuda/CUDAContextLight.h>
#include <ATen/cuda/EmptyTensor.h>
#include <c10/cuda/CUDAStream.h>

#include "kernels/csr/run.h"

namespace spmm::ops {

inline Gpu current_gpu() {
  const cudaDeviceProp* card = at::cuda::getCurrentDeviceProperties();
  return {card->multiProcessorCount, static_cast<int>(card->sharedMemPerBlockOptin)};
}

// Not through the dispatcher, whose cost shows in a small call.
inline at::Tensor empty_like_on_cuda(at::IntArrayRef shape, const at::Tensor& like) {
  return at::detail::empty_cuda(shape, like.scalar_type(), like.device(), std::nullopt);
}

inline void run_with_scratch(const csr::Problem& problem, const csr::Choice& choice, const Gpu& gpu,
                             const csr::PanelLayout* packed = nullptr) {
  const csr::Scratch scratch = csr::plan_scratch(problem, choice);
  const at::DataPtr memory = at::cuda::getCUDADeviceAllocator()->allocate(scratch.bytes);
  csr::run(problem, choice, gpu, scratch, memory.get(), c10::cuda::getCurrentCUDAStream(), packed);
}

}  // namespace spmm::ops
