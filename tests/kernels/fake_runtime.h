// A stand-in for the runtime, and memory that faults on an overrun, for testing kernels alone.
#pragma once

#include <memory>
#include <vector>

#include "runtime/program.h"

namespace ingot::test {

// Bytes that end at an inaccessible page. They, and those before them, start as NaNs.
class FencedBytes {
 public:
  explicit FencedBytes(i64 size);
  FencedBytes(const FencedBytes&) = delete;
  FencedBytes& operator=(const FencedBytes&) = delete;
  ~FencedBytes();

  [[nodiscard]] char* data() const { return data_; }
  [[nodiscard]] i64 size() const { return size_; }
  [[nodiscard]] bool is_intact_before() const;

 private:
  char* mapping_;
  i64 mapped_;
  char* data_;
  i64 size_;
};

// Its parallel_for runs the smallest pieces allowed, last first, and gives them to the workers in turn.
struct FakeCall : rt::Call {
  explicit FakeCall(int thread_count = 1) : rt::Call{} { threads = thread_count; }

  std::unique_ptr<FencedBytes> scratch;
  bool is_out_of_memory = false;
  int parallel_loops = 0;  // Those that would have woken other threads.
};

}  // namespace ingot::test
