// A model's worker threads. They start with the first parallel loop.
#pragma once

#include "runtime/program.h"

namespace ingot::rt {

// A loop over [0, count), cut into `pieces` whose lengths differ by one at most.
struct Loop {
  Task task;
  const void* closure;
  i64 short_length;
  i32 long_pieces;  // The first ones.
  i32 pieces;

  i64 start_of(i64 piece) const { return piece * short_length + (piece < long_pieces ? piece : long_pieces); }
  void run(i64 first_piece, i64 end_piece, int worker) const {
    task(closure, start_of(first_piece), start_of(end_piece), worker);
  }
};

// Each thread has a fixed share of every loop, so consecutive loops find their data in the same cache. A
// thread that finishes takes from the ends of the others' shares. The caller is thread 0 and waits only for
// pieces that have begun, never for a worker to wake.
class ThreadPool {
 public:
  static constexpr int max_threads = 1024;

  bool open(int threads);
  void close();

  // A call that runs loops. Calls at once have equal teams of the threads, and each keeps to its own if it
  // can.
  struct Caller {
    bool is_counted = false;
    int team = 0;
  };
  void run(const Loop& loop, Caller& caller);
  void leave(Caller& caller);  // At the end of the call.

  struct Shared;

 private:
  Shared* shared_;
  int threads_;
};

}  // namespace ingot::rt
