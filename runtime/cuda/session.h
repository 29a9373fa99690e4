// What a model and a context keep on the GPU.
#pragma once

#include <pthread.h>

#include <utility>

#include "runtime/cuda/driver.h"
#include "runtime/cuda/launch.h"
#include "runtime/cuda/list.h"
#include "runtime/objects.h"

namespace ingot::cuda {

class Lock {
 public:
  explicit Lock(pthread_mutex_t& mutex) : mutex_(mutex) { pthread_mutex_lock(&mutex); }
  Lock(const Lock&) = delete;
  Lock& operator=(const Lock&) = delete;
  ~Lock() { pthread_mutex_unlock(&mutex_); }

 private:
  pthread_mutex_t& mutex_;
};

// See recorder.cpp.
struct Recorder {
  CUgreenCtx green;
  CUcontext context;
  CUstream stream;  // Null if the device has no green contexts. Library calls then stay outside graphs.
  pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
};

struct Blas;
struct HostGraph;

// A model's part. Threads share it, and change only what has a mutex.
struct Gpu {
  Driver driver;
  CUdevice device;
  CUcontext primary;
  CUstream own_stream;  // For setting memory up, since the host's streams may be capturing.
  bool has_memory_pool;
  i64 page_bytes;  // Of states, or 0 if they are not paged.
  CUmemGenericAllocationHandle zero_page;
  CUmodule* parts;
  CUfunction* kernels;
  CUdeviceptr weights;
  int multiprocessors;
  int shared_bytes;      // Of a multiprocessor.
  i64 cache_bytes;       // Of the L2 cache.
  bool has_warp_groups;  // The kernels are those for sm_90a.
  bool multiplies_float8;
  bool overlaps_launches;  // A kernel may start before the previous one ends, and wait for it itself.
  Blas* blas;
  Recorder recorder;
  HostGraph* host_graphs;
  pthread_mutex_t host_graphs_mutex = PTHREAD_MUTEX_INITIALIZER;
};

inline Gpu& gpu_of(const rt::Model& model) { return *static_cast<Gpu*>(model.device_data); }

// Makes a context current for a while. It also relaxes the thread's capture mode: by default, allocating or
// waiting would fail, and spoil the capture, whenever any thread of the host is capturing.
class Current {
 public:
  explicit Current(const Gpu& gpu) : Current(gpu.driver, gpu.primary) {}
  Current(const Driver& driver, CUcontext context) : driver_(driver) {
    driver.cuCtxPushCurrent(context);
    driver.cuThreadExchangeStreamCaptureMode(&mode_);
  }
  Current(const Current&) = delete;
  Current& operator=(const Current&) = delete;
  ~Current() {
    driver_.cuThreadExchangeStreamCaptureMode(&mode_);
    CUcontext popped = nullptr;
    driver_.cuCtxPopCurrent(&popped);
  }

 private:
  const Driver& driver_;
  CUstreamCaptureMode mode_ = CU_STREAM_CAPTURE_MODE_RELAXED;
};

using StreamId = unsigned long long;
constexpr StreamId default_stream = ~StreamId{0};

// Where the last use of some memory ends. See ordering.cpp.
struct Fence {
  CUevent event;
  StreamId stream;
  bool is_unrecorded;      // It lies on the default stream, and `event` is not there yet.
  CUevent within_capture;  // Orders the uses within `capture`, which may span streams.
  u64 capture;
  bool outlasts_captures;    // The memory is used both in hosts' graphs and outside them.
  bool is_moved_by_replays;  // Such a graph records `event`, so `stream` says nothing.
};

// See pages.cpp.
struct Pages {
  static constexpr int most = 64;
  CUmemGenericAllocationHandle head, handles[most];
  i64 shared,
      held;  // How many of the first pages other states may have too, and how many are not the zero page.
  bool is_whole;    // A host's graph may write any page, at any time.
  i64 writable[2];  // What the state's buffer of that name holds, if `is_known`.
  bool is_known;
};

// A state's part.
struct StateData {
  Fence fence;
  Pages pages;
};

inline StateData& data_of(const rt::State& state) { return *static_cast<StateData*>(state.device_data); }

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

// The kernel that follows such a command. It takes Session::signals and Session::mailbox.
constexpr Launch publication{publish_kernel, 1, 1};

struct Check {
  const char* text;
  bool shows_value;
  bool had_written;  // Call::has_written when it was announced.
  i64 first_value;   // In Session::check_values, with room for the shown one.
  int value_count;
};

struct Graph;
struct Plans;

// A context's part.
struct Session {
  Gpu* gpu;
  rt::Context* context;
  Signals* signals;
  Mailbox* mailbox;
  Fence fence;
  u64 entries;

  // Between `enter` and `leave`.
  bool is_entered;
  bool has_pushed_context;
  CUstreamCaptureMode callers_mode;
  CUstream stream;
  StreamId stream_id;     // Unless the caller is capturing.
  u64 capture;            // If it is: the capture's number, counted from 1.
  HostGraph* host_graph;  // If it is: the owner of the workspace and of `signals`.
  List<Fence*> state_fences;

  List<Command> commands;
  List<u64> words;
  List<void*> word_addresses;

  List<Check> checks;
  List<rt::Shown> check_values;
  bool next_kernel_checks;
  bool owes_verdict;     // `checks` are the previous call's, which did not wait for them.
  bool has_old_failure;  // Signals::failed_check is still set, though it has been reported.
  u32 published;         // What the mailbox shows once all launched work is done.

  List<Graph*> graphs;
  u64 graph_clock;
  u64 last_lone_kernel;  // A digest of its parameters.

  Plans* plans;  // Made by the first product.

  bool is_caller_capturing() const { return host_graph != nullptr; }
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

// calls.cpp: the hooks of rt::Device.
bool open_context(rt::Context& context);
void close_context(rt::Context& context);
bool enter(rt::Context& context);
void leave(rt::Context& context);
bool synchronize(rt::Context& context);
bool wait(rt::Context& context);
void retire(rt::Context& context, const rt::Allocation& block);
bool open_state(rt::State& state);
void close_state(rt::State& state);
bool use_state(rt::Context& context, const rt::State& state);
bool create_signals(const Session& session, Signals*& signals);

// ordering.cpp
bool follow(const Session& session, Fence& fence);   // The stream's later work waits for the fence.
bool advance(const Session& session, Fence& fence);  // The fence moves behind the stream's work.
CUresult query(const Driver& driver, Fence& fence);
CUresult await(const Driver& driver, Fence& fence);
void destroy_events(const Driver& driver, Fence& fence);

// pages.cpp
extern const rt::SparseStates paged_states;
bool open_pages(rt::Model& model, rt::Report& report);
bool keep_whole(Session& session, const rt::State& state);
void release_pages(const rt::State& state);

// host_graphs.cpp
bool enter_host_graph(Session& session, CUgraph captured);
void leave_host_graph(Session& session);
void keep_for_host_graph(Session& session, const rt::Allocation& block);
void release_dead_host_graphs(const rt::Model& model);
void release_all_host_graphs(const rt::Model& model);

// queue.cpp
bool enqueue(Session& session, Command command, const void* parameters, int bytes);
bool enqueue_copy(Session& session, const Copy& copy);
void** addresses_of_words(Session& session, const Command& command);  // Null if there is no memory.
bool issue(Session& session, const Command& command, CUstream stream);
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

// recorder.cpp
void open_recorder(Gpu& gpu);
void close_recorder(Gpu& gpu);
// Adds the call's nodes behind `last`, which moves on. A failure may take the graph with it, and leave null.
bool record_library_call(Session& session, const Command& command, CUgraph& graph, CUgraphNode& last);
bool move_to_primary_context(const Gpu& gpu, CUgraph graph);

// matmul.cpp is linked only into a model that can call cuBLASLt. In any other, these are null.
[[gnu::weak, gnu::visibility("hidden")]] bool open_blas(Gpu& gpu, rt::Report& report);
[[gnu::weak, gnu::visibility("hidden")]] void close_blas(Gpu& gpu);
[[gnu::weak, gnu::visibility("hidden")]] void destroy_plans(Session& session);

}  // namespace ingot::cuda
