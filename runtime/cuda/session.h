// What a model and a context keep on the GPU.
#pragma once

#include "runtime/cuda/driver.h"
#include "runtime/cuda/launch.h"
#include "runtime/cuda/list.h"
#include "runtime/objects.h"

namespace ingot::cuda {

// A model's part. Threads share it, and only read it.
struct Gpu {
  Driver driver;
  CUdevice device;
  CUcontext primary;
  CUmodule* parts;
  CUfunction* kernels;
  CUdeviceptr weights;
  int multiprocessors;
  bool has_warp_groups;    // The kernels are those for sm_90a.
  bool overlaps_launches;  // A kernel may start before the previous one ends, and wait for it itself.
};

// Makes the model's context current for a while.
class Current {
 public:
  explicit Current(const Gpu& gpu) : gpu_(gpu) { gpu.driver.cuCtxPushCurrent(gpu.primary); }
  Current(const Current&) = delete;
  Current& operator=(const Current&) = delete;
  ~Current() {
    CUcontext popped = nullptr;
    gpu_.driver.cuCtxPopCurrent(&popped);
  }

 private:
  const Gpu& gpu_;
};

struct Session;

// Hands a library's work to `stream`.
using LibraryCall = bool (*)(Session& session, const u64* words, CUstream stream);

// A queued kernel or library call. Its parameters are in Session::words.
struct Command {
  Launch launch;
  LibraryCall library;  // Null for a kernel.
  i64 first_word;
  int word_count;
  bool is_capturable;   // False if a graph would hold on to an address that the caller may change.
  bool then_publishes;  // It is the last kernel that can fail a check.
};

struct Check {
  const char* text;
  bool shows_value;
  bool had_written;  // Call::has_written when it was announced.
  i64 first_value;   // In Session::check_values, with room for the shown one.
  int value_count;
};

struct Graph;

// A context's part.
struct Session {
  const Gpu* gpu;
  rt::Context* context;
  Signals* signals;
  Mailbox* mailbox;
  CUstream capture_stream;

  // Between `enter` and `leave`.
  CUstream stream;
  bool has_stream;
  bool has_pushed_context;
  bool is_caller_capturing;

  List<Command> commands;
  List<u64> words;
  List<void*> word_addresses;

  List<Check> checks;
  List<rt::Shown> check_values;
  bool next_kernel_checks;
  bool owes_verdict;  // `checks` are the previous call's, which did not wait for them.
  u32 published;      // What the mailbox shows once all launched work is done.

  List<Graph*> graphs;
  u64 graph_clock;
  u64 last_lone_kernel;  // A digest of its parameters.

  void* blas;  // Made by the first product.
  void (*close_blas)(Session& session);

  const Driver& driver() const { return gpu->driver; }
  bool check(CUresult result, const char* what) const {
    return gpu->driver.check(result, what, context->report);
  }
  bool lacks_memory() const {
    return context->report.fail(INGOT_OUT_OF_MEMORY, "there is no host memory to queue work");
  }
};

inline Session& session_of(rt::Call* call) {
  return *static_cast<Session*>(static_cast<rt::Context*>(call)->device_data);
}

inline u64 mixed(u64 hash, u64 value) { return (hash ^ hash >> 29 ^ value) * 0x9e3779b97f4a7c15; }

// queue.cpp
bool enqueue(Session& session, Command command, const void* parameters, int bytes);
bool enqueue_copy(Session& session, const Copy& copy);
void** addresses_of_words(Session& session, const Command& command);  // Null if there is no memory.
bool issue(Session& session, const Command& command, CUstream stream);
bool issue_publication(Session& session, CUstream stream);
// Hands all queued work to the stream. If any of it checks something, waits for the verdict or owes it.
enum class Verdict : u8 { awaited, deferred };
bool flush(Session& session, Verdict verdict = Verdict::awaited);
void discard_queue(Session& session);

// checks.cpp
bool await_verdict(Session& session);
bool deliver_owed_verdict(Session& session);

// graphs.cpp
enum class Replay : u8 { done, unavailable, failed };
Replay replay(Session& session, const Command* commands, i64 count);
void destroy_graphs(Session& session);

}  // namespace ingot::cuda
