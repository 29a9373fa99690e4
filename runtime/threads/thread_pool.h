// A model's worker threads. They start with the first parallel loop.
#pragma once

#include <atomic>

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

struct Range {
  i32 begin;
  i32 end;
  i32 size() const { return end - begin; }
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
    // Within `run_in_teams`: the threads that it has without booking, its own number among the workers, and
    // whether another team has finished.
    Range own = {};
    int worker = 0;
    const std::atomic<bool>* has_helpers = nullptr;
  };
  void run(const Loop& loop, Caller& caller);
  void leave(Caller& caller);  // At the end of the call.

  // Threads that no other call gets until they are released. With no bits the caller is to work alone.
  struct Booking {
    Range threads;
    u64 bits;
    int size() const { return bits == 0 ? 1 : threads.size(); }
  };
  Booking book(Caller& caller);
  void release(const Booking& booking);

  // Runs `task` once for each of `count` equal teams, whose loops then keep to the threads of `team`. The
  // thread that led a finished team helps with the others' loops.
  using TeamTask = void (*)(void* closure, int number, const Caller& team);
  void run_in_teams(const Booking& booking, int count, TeamTask task, void* closure);

  struct Shared;

 private:
  Shared* shared_;
  int threads_;
};

}  // namespace ingot::rt
