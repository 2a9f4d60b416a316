#include "kernels/cpu/watch.h"

#include <sys/syscall.h>
#include <unistd.h>

#include <chrono>

namespace spmm::cpu {

void Watch::look() {
  if (has_raised_) std::rethrow_exception(error_);
  if (run_signal_handlers == nullptr || syscall(SYS_gettid) != getpid()) return;
  // Beside a busy Python thread, each turn waits 5 ms for the interpreter's lock.
  static std::chrono::steady_clock::time_point next_turn;
  const auto now = std::chrono::steady_clock::now();
  if (now < next_turn) return;
  next_turn = now + std::chrono::milliseconds(100);
  try {
    run_signal_handlers();
  } catch (...) {
    error_ = std::current_exception();
    has_raised_ = true;
    throw;
  }
}

}  // namespace spmm::cpu
