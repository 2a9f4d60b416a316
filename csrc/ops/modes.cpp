// Registers the operators on plain tensors for autograd and autocast.
#include "ops/csr_ops.h"
#include "ops/spgemm_ops.h"
#include "ops/spike_ops.h"
#include "ops/tile_ops.h"

namespace spmm::ops {
namespace {

template <typename... Operators>
struct Modes {
  static void autograd(torch::Library& m) { (Operators::register_autograd(m), ...); }

  template <c10::DeviceType kDevice>
  static void autocast(torch::Library& m) {
    (Operators::template register_autocast<kDevice>(m), ...);
  }
};

using Products =
    Modes<CsrMm, CsrAddmm, PreparedMm, Gemm, TileMm, TileLinear, SpikeMm, Spgemm, SpgemmValues>;

}  // namespace

TORCH_LIBRARY_IMPL(spmm, Autograd, m) {
  Products::autograd(m);
  Neurons::register_autograd(m);
  m.impl("tile_mask", torch::CppFunction::makeFallthrough());
  m.impl("_gemm_into", torch::CppFunction::makeFallthrough());  // gemm_ keeps gradients from it
}

TORCH_LIBRARY_IMPL(spmm, AutocastCPU, m) { Products::autocast<c10::DeviceType::CPU>(m); }

TORCH_LIBRARY_IMPL(spmm, AutocastCUDA, m) { Products::autocast<c10::DeviceType::CUDA>(m); }

}  // namespace spmm::ops
