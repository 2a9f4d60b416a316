// What the CUDA sides of the operators share.
#pragma once

#include <ATen/core/Tensor.h>
#include <ATen/cuda/CUDAContextLight.h>
#include <ATen/cuda/EmptyTensor.h>
#include <c10/cuda/CUDAGraphsC10Utils.h>
#include <c10/cuda/CUDAStream.h>

#include "kernels/common/gpu.h"
#include "kernels/csr/run.h"
#include "kernels/tile/run.h"
#include "ops/common/into.h"

namespace spmm::ops {

inline Gpu current_gpu() {
  const cudaDeviceProp* card = at::cuda::getCurrentDeviceProperties();
  return Gpu::of(card->multiProcessorCount, static_cast<int>(card->sharedMemPerBlockOptin),
                 10 * card->major + card->minor);
}

// Not through the dispatcher, whose cost shows in a small call.
inline at::Tensor empty_like_on_cuda(at::IntArrayRef shape, const at::Tensor& like) {
  return at::detail::empty_cuda(shape, like.scalar_type(), like.device(), std::nullopt);
}

inline at::Tensor output_on_cuda(const Extras& extras, at::IntArrayRef shape,
                                 const at::Tensor& like) {
  return extras.has_out(shape) ? extras.out : empty_like_on_cuda(shape, like);
}

inline at::DataPtr allocate_on_cuda(int64_t bytes) {
  return at::cuda::getCUDADeviceAllocator()->allocate(bytes);
}

inline cudaStream_t current_stream() { return c10::cuda::getCurrentCUDAStream(); }

inline bool is_capturing() {
  return c10::cuda::currentStreamCaptureStatusMayInitCtx() != c10::cuda::CaptureStatus::None;
}

// PyTorch's handle. Making it allocates, which a capture allows only in its relaxed mode.
inline cublasContext* current_blas() {
  const c10::cuda::CUDAStreamCaptureModeGuard relaxed(cudaStreamCaptureModeRelaxed);
  return at::cuda::getCurrentCUDABlasHandle();
}

// The current stream, and scratch memory that lasts as long as this does.
class ScratchContext : public Context {
 public:
  ScratchContext()
      : Context{current_stream(),
                [this](int64_t bytes) { return held_.emplace_back(allocate_on_cuda(bytes)).get(); },
                current_blas} {}
  ScratchContext(const ScratchContext&) = delete;
  ScratchContext& operator=(const ScratchContext&) = delete;

 private:
  c10::SmallVector<at::DataPtr, 4> held_;
};

// `op` and `asked` go into any refusal.
inline void run_csr_kernel(const char* op, KernelName asked, const csr::Problem& problem,
                           const csr::Overrides& overrides) {
  const Gpu gpu = current_gpu();
  const csr::Choice choice = choose_or_raise(
      op, asked, [&] { return csr::choose(problem, gpu, tile::loaded_generation(), overrides); });
  csr::run(problem, choice, gpu, ScratchContext());
}

inline void run_tile_kernel(const char* op, KernelName asked, const tile::Problem& problem,
                            const Gpu& gpu, const tile::Overrides& overrides = {}) {
  const tile::Choice choice = choose_or_raise(
      op, asked, [&] { return tile::choose(problem, gpu, tile::loaded_generation(), overrides); });
  const at::DataPtr memory = allocate_on_cuda(tile::scratch_bytes(problem, choice));
  tile::run(problem, choice, gpu, memory.get(), current_stream());
}

}  // namespace spmm::ops
