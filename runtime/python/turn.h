// The lock by which the users of one state take turns.
#pragma once

#include <atomic>
#include <mutex>
#include <thread>

namespace ingot::python {

// It is made and destroyed with the GIL, and awaited without. It refuses its own holder, who would wait for
// ever, and Ctrl-C ends the wait.
class Turn {
 public:
  Turn();
  Turn(const Turn&) = delete;
  Turn& operator=(const Turn&) = delete;
  ~Turn();

  void lock();
  bool try_lock();
  void unlock();

  // These are for the holder. A state is torn in a child that was forked in the middle of its use.
  void refuse_if_torn() const;
  void mend() { is_torn_ = false; }

  // Makes `os.fork` wait briefly for all turns, so that the child gets whole states.
  static void watch_forks();

 private:
  static void before_fork();
  static void after_fork(bool is_child);

  bool is_held_here() const;
  void refuse_holder() const;

  std::timed_mutex mutex_;
  std::atomic<std::thread::id> holder_;
  bool is_held_for_fork_ = false;
  bool is_torn_ = false;
};

}  // namespace ingot::python
