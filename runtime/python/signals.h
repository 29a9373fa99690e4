// Python runs signal handlers only when asked to. Asking during a long call is what lets Ctrl-C end it.
#pragma once

#include <chrono>
#include <thread>

namespace ingot::python {

// Taking the GIL may cost 5 ms beside a busy thread, so it is done no more often.
constexpr std::chrono::milliseconds signal_interval(100);

// Runs the handlers of pending signals on a thread that has released the GIL. If one raises, its exception
// stays set and the result is true.
bool has_handler_raised();

// Does that now and then during one call. A short call never takes the GIL for it.
class SignalWatch {
 public:
  void begin_call();
  // Any of the call's threads may poll, and all but the caller get false.
  bool poll();

 private:
  std::thread::id caller_;
  std::chrono::nanoseconds due_{};  // Zero until the first poll.
};

}  // namespace ingot::python
