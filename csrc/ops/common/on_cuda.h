// What the CUDA sides of the operators share.
#pragma once

#include <ATen/core/Tensor.h>
#include <ATen/cuda/CUDAContextLight.h>
#include <ATen/cuda/EmptyTensor.h>
#include <c10/cuda/CUDAGraphsC10Utils.h>
#include <c10/cuda/CUDAStream.h>

#include "kernels/csr/run.h"
#include "kernels/tile/run.h"
#include "ops/common/arguments.h"

namespace spmm::ops {

inline Gpu current_gpu() {
  const cudaDeviceProp* card = at::cuda::getCurrentDeviceProperties();
  return {card->multiProcessorCount, static_cast<int>(card->sharedMemPerBlockOptin)};
}

// Not through the dispatcher, whose cost shows in a small call.
inline at::Tensor empty_like_on_cuda(at::IntArrayRef shape, const at::Tensor& like) {
  return at::detail::empty_cuda(shape, like.scalar_type(), like.device(), std::nullopt);
}

inline at::DataPtr allocate_on_cuda(int64_t bytes) {
  return at::cuda::getCUDADeviceAllocator()->allocate(bytes);
}

inline cudaStream_t current_stream() { return c10::cuda::getCurrentCUDAStream(); }

inline bool is_capturing() {
  return c10::cuda::currentStreamCaptureStatusMayInitCtx() != c10::cuda::CaptureStatus::None;
}

inline void run_with_scratch(const csr::Problem& problem, const csr::Choice& choice,
                             const Gpu& gpu) {
  const csr::Scratch scratch = csr::plan_scratch(problem, choice);
  const at::DataPtr memory = allocate_on_cuda(scratch.bytes);
  csr::run(problem, choice, gpu, scratch, memory.get(), current_stream());
}

// `op` and `asked` go into any refusal.
inline void run_tile_kernel(const char* op, KernelName asked, const tile::Problem& problem,
                            const Gpu& gpu, const tile::Overrides& overrides = {}) {
  const tile::Choice choice = choose_or_raise(
      op, asked, [&] { return tile::choose(problem, gpu, tile::loaded_generation(), overrides); });
  const at::DataPtr memory = allocate_on_cuda(tile::scratch_bytes(problem, choice));
  tile::run(problem, choice, gpu, memory.get(), current_stream());
}

}  // namespace spmm::ops
