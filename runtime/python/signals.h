// Python runs signal handlers only when asked to. Asking during a long call is what lets Ctrl-C end it.
#pragma once

#include <atomic>
#include <chrono>
#include <thread>

namespace ingot::python {

// Taking the GIL may cost 5 ms beside a busy thread, so it is done no more often.
constexpr std::chrono::milliseconds signal_interval(100);

// Runs the handlers of pending signals on a thread that has released the GIL. If one raises, its exception
// stays set and the result is true.
bool has_handler_raised();

// Does that now and then during one call. A short call only counts its polls.
class SignalWatch {
 public:
  void begin_call();
  // Any of the call's threads may poll, and all but the caller get false.
  bool poll();

 private:
  std::atomic<std::thread::id> caller_;
  alignas(64) int64_t polls_ = 0;  // The caller's alone, and so away from what workers read.
  std::chrono::nanoseconds due_{};
};

}  // namespace ingot::python
