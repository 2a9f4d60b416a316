// The operators that belong to no family. Names that start with an underscore are private.
#include <ATen/core/dispatch/Dispatcher.h>

#include "kernels/cpu/watch.h"
#include "ops/common/captures.h"
#include "ops/common/family.h"
#include "ops/common/host_memory.h"

namespace spmm::ops {

TORCH_LIBRARY(spmm, m) {
  const Family family(m, "common");

  // What `backward` calls. Tracing it succeeds and running it raises.
  m.def("_no_backward(Tensor grad, SymInt[] size, str op) -> Tensor", compilable_tags());

  m.def("_was_captured(Tensor tensor) -> bool", was_captured);

  m.def("_host_memory() -> int", host_memory_bytes);

  // Python gives this its kernel, so that the library need not link Python.
  m.def("_run_signal_handlers() -> int");
  cpu::run_signal_handlers = [] {
    static const c10::OperatorHandle op =
        c10::Dispatcher::singleton().findSchemaOrThrow("spmm::_run_signal_handlers", "");
    if (!op.hasKernelForDispatchKey(c10::DispatchKey::CPU)) return;
    torch::jit::Stack stack;
    op.callBoxedForDispatchKey(c10::DispatchKey::CPU, stack);
  };

  m.def("_has_cuda() -> bool", [] {
#ifdef SPMM_WITH_CUDA
    return true;
#else
    return false;
#endif
  });
}

}  // namespace spmm::ops
