// Runs kernels on the runtime's thread pool without a model, and times them.
#pragma once

#include <functional>

#include "runtime/program.h"
#include "runtime/threads/thread_pool.h"

namespace ingot::benchmark {

// Small random floats, in huge pages like a model's weights and workspace.
class Memory {
 public:
  Memory(i64 floats);
  Memory(const Memory&) = delete;
  Memory& operator=(const Memory&) = delete;
  ~Memory();

  [[nodiscard]] f32* data() const { return data_; }
  [[nodiscard]] i64 size() const { return size_; }

  // The next `floats`, starting over at the end. A large block so hands out memory that no cache holds.
  f32* take(i64 floats);

 private:
  f32* data_;
  i64 size_;
  i64 taken_ = 0;
};

struct Machine : rt::Call {
  explicit Machine(int thread_count);
  Machine(const Machine&) = delete;
  Machine& operator=(const Machine&) = delete;
  ~Machine() { pool.close(); }

  rt::ThreadPool pool{};
  rt::ThreadPool::Caller caller;
  Memory scratch;
};

// The shortest time of `work` in seconds, over the runs that fit into `budget`.
f64 best_time(f64 budget, const std::function<void()>& work);

// The two ceilings, in operations and bytes a second.
f64 measure_fma_rate(Machine& machine, f64 budget);
f64 measure_read_bandwidth(Machine& machine, Memory& memory, f64 budget);

}  // namespace ingot::benchmark
