// Lets a long call on the CPU answer Ctrl-C.
//
// Python runs signal handlers only on the main thread, and only between calls. So that thread runs
// them now and then while it works, and what a handler raises ends the call on every thread.
#pragma once

#include <ATen/Parallel.h>

#include <atomic>
#include <exception>

namespace spmm::cpu {

// Runs the handlers of pending signals, and throws what they raise. The operators set it.
inline void (*run_signal_handlers)() = nullptr;

// The threads of one call share this.
class Watch {
 public:
  // Throws once a handler has raised.
  void look();

 private:
  std::atomic<bool> has_raised_ = false;
  std::exception_ptr error_;
};

// Multiplications, or steps as cheap, between two looks: from one to some tens of milliseconds.
constexpr int64_t kWorkBetweenLooks = 1 << 24;

// Counts the work of one thread.
class Meter {
 public:
  explicit Meter(Watch& watch) : watch_(watch) {}

  void add(int64_t work) {
    if ((work_ += work) < kWorkBetweenLooks) return;
    work_ = 0;
    watch_.look();
  }

 private:
  Watch& watch_;
  int64_t work_ = 0;
};

// As at::parallel_for from 0, with a call of `body(begin, end, meter)`.
template <typename Body>
void watched_for(int64_t count, int64_t grain, const Body& body) {
  Watch watch;
  at::parallel_for(0, count, grain, [&](int64_t begin, int64_t end) {
    Meter meter(watch);
    body(begin, end, meter);
  });
}

}  // namespace spmm::cpu
