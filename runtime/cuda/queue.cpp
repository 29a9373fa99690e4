// Queues a call's work, and hands it to the stream directly or as graphs.
#include "runtime/cuda/session.h"

namespace ingot::cuda {
namespace {

constexpr i64 most_blocks = 0x7fffffff;

bool launch_on(Session& session, const Launch& shape, void** parameters, CUstream stream) {
  CUlaunchAttribute attribute{};
  if (shape.is_cooperative) {
    attribute.id = CU_LAUNCH_ATTRIBUTE_COOPERATIVE;
    attribute.value.cooperative = 1;
  } else if (session.gpu->overlaps_launches) {
    attribute.id = CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION;
    attribute.value.programmaticStreamSerializationAllowed = 1;
  }
  const CUlaunchConfig config{.gridDimX = static_cast<u32>(shape.blocks),
                              .gridDimY = 1,
                              .gridDimZ = 1,
                              .blockDimX = static_cast<u32>(shape.threads),
                              .blockDimY = 1,
                              .blockDimZ = 1,
                              .sharedMemBytes = static_cast<u32>(shape.shared_bytes),
                              .hStream = stream,
                              .attrs = &attribute,
                              .numAttrs = attribute.id == CU_LAUNCH_ATTRIBUTE_IGNORE ? 0U : 1U};
  return session.check(
      session.driver().cuLaunchKernelEx(&config, session.gpu->kernels[shape.kernel], parameters, nullptr),
      "launch a kernel");
}

// A kernel that starts early gets whichever multiprocessors have room first, and its blocks crowd there while
// others stay idle. Asking for more shared memory than it needs keeps them apart.
Launch spread(const Gpu& gpu, Launch shape) {
  constexpr int reserved_bytes = 1024, granule = 256;  // Of each block.
  const i64 each = (shape.blocks + gpu.multiprocessors - 1) / gpu.multiprocessors;
  if (!gpu.overlaps_launches || shape.is_cooperative || shape.shared_bytes == 0 || each > shape.most_spread)
    return shape;
  const int excluding = static_cast<int>(gpu.shared_bytes / (each + 1)) - reserved_bytes + granule;
  if (excluding > shape.shared_bytes) shape.shared_bytes = excluding;
  return shape;
}

// A graph launches faster than even one kernel, unless it must be patched. A long kernel gains more by
// overlapping with the next.
bool gains_from_a_graph(Session& session, const Command& lone) {
  constexpr i64 most_threads = 1 << 20;
  if (lone.library != nullptr || lone.launch.blocks * lone.launch.threads > most_threads) return false;
  u64 digest = lone.launch.kernel;
  for (int word = 0; word < lone.word_count; ++word)
    digest = mixed(digest, session.words[lone.first_word + word]);
  const bool is_repeat = digest == session.last_lone_kernel;
  session.last_lone_kernel = digest;
  return is_repeat;
}

bool issue_publication(Session& session) {
  void* parameters[] = {static_cast<void*>(&session.signals), static_cast<void*>(&session.mailbox)};
  return launch_on(session, publication, parameters, session.stream);
}

bool submit_run(Session& session, const Command* commands, i64 count) {
  if (!session.is_caller_capturing() && (count > 1 || gains_from_a_graph(session, *commands))) {
    const Replay outcome = replay(session, commands, count);
    if (outcome != Replay::unavailable) return outcome == Replay::done;
  }
  for (i64 index = 0; index < count; ++index) {
    const Command& command = commands[index];
    if (!issue(session, command, session.stream)) return false;
    if (command.then_publishes && !issue_publication(session)) return false;
  }
  return true;
}

bool submit(Session& session) {
  // Kernels leave state and inputs alone while a failure is set, so it is cleared only behind the failed
  // call.
  if (session.has_old_failure && !session.is_caller_capturing()) {
    session.has_old_failure = false;
    session.driver().cuMemsetD8Async(address_of(&session.signals->failed_check), 0, sizeof(u32),
                                     session.stream);
  }
  const Command* end = session.commands.end();
  for (const Command* first = session.commands.begin(); first != end;) {
    const Command* last = first + 1;
    while (first->is_capturable && last != end && last->is_capturable) ++last;
    if (!submit_run(session, first, last - first)) return false;
    first = last;
  }
  return true;
}

}  // namespace

bool enqueue(Session& session, Command command, const void* parameters, int bytes) {
  command.first_word = session.words.size();
  command.word_count = bytes / static_cast<int>(sizeof(u64));
  return (session.words.append(static_cast<const u64*>(parameters), command.word_count) &&
          session.commands.append(command)) ||
         session.lacks_memory();
}

bool launch(rt::Call* call, const Launch& shape, const void* parameters, int bytes) {
  Session& session = session_of(call);
  if (session.context->report.status() != INGOT_OK) return false;  // `expect` cannot say so itself.
  const bool checks = session.next_kernel_checks;
  session.next_kernel_checks = false;
  if (shape.blocks <= 0) return true;
  if (shape.blocks > most_blocks) {
    return session.context->report.fail(
        INGOT_REFUSED, "a kernel needs %ld blocks, which is more than a GPU launches", shape.blocks);
  }
  if (checks) {
    for (Command& earlier : session.commands) earlier.then_publishes = false;
  }
  return enqueue(session,
                 {.launch = spread(*session.gpu, shape), .is_capturable = true, .then_publishes = checks},
                 parameters, bytes);
}

bool enqueue_copy(Session& session, const Copy& copy) {
  constexpr int threads = 256;
  const struct {
    Copy copy;
    Signals* signals;
  } parameters{copy, session.signals};
  return launch(session.context, {copy_kernel, threads, (copy.count + threads - 1) / threads}, &parameters,
                sizeof parameters);
}

void** addresses_of_words(Session& session, const Command& command) {
  session.word_addresses.clear();
  for (int word = 0; word < command.word_count; ++word) {
    if (!session.word_addresses.append(&session.words[command.first_word + word])) return nullptr;
  }
  return session.word_addresses.begin();
}

bool issue(Session& session, const Command& command, CUstream stream) {
  if (command.library != nullptr) return command.library(session, &session.words[command.first_word], stream);
  void** parameters = addresses_of_words(session, command);
  return parameters == nullptr ? session.lacks_memory()
                               : launch_on(session, command.launch, parameters, stream);
}

bool flush(Session& session, Verdict verdict) {
  bool has_checks = false;
  for (const Command& command : session.commands) has_checks |= command.then_publishes;
  const bool is_submitted = submit(session);
  if (has_checks && !is_submitted) {  // Nobody knows how far the work got.
    session.driver().cuStreamSynchronize(session.stream);
    session.published = session.mailbox->published;
  }
  if (has_checks && is_submitted && verdict == Verdict::deferred) {
    session.commands.clear();
    session.words.clear();
    session.owes_verdict = true;
    return true;
  }
  const bool has_passed = is_submitted && (!has_checks || await_verdict(session));
  discard_queue(session);
  return has_passed;
}

void discard_queue(Session& session) {
  session.commands.clear();
  session.words.clear();
  session.checks.clear();
  session.check_values.clear();
  session.next_kernel_checks = false;
}

bool fetch(rt::Call* call, void* to, const void* from, int bytes) {
  Session& session = session_of(call);
  if (session.is_caller_capturing()) {
    return session.context->report.fail(
        INGOT_REFUSED, "this program reads a value on the host, so a stream cannot capture it");
  }
  const Driver& driver = session.driver();
  const char* what = "read a value";
  i64* item = &session.mailbox->item;
  if (!flush(session) ||
      !session.check(driver.cuMemcpyAsync(address_of(item), address_of(from), bytes, session.stream), what) ||
      !session.check(driver.cuStreamSynchronize(session.stream), what)) {
    return false;
  }
  memcpy(to, item, bytes);
  return true;
}

bool pace_queue(rt::Call* call) {
  constexpr i64 most_commands = 2048;
  Session& session = session_of(call);
  return session.commands.size() < most_commands || flush(session);
}

int multiprocessors(rt::Call* call) { return session_of(call).gpu->multiprocessors; }
int shared_bytes_of_multiprocessor(rt::Call* call) { return session_of(call).gpu->shared_bytes; }

bool weights_outgrow_cache(rt::Call* call) {
  const Session& session = session_of(call);
  return session.context->model->weights_bytes > session.gpu->cache_bytes;
}

i64 resident_blocks(rt::Call* call, int kernel, int threads) {
  const Gpu& gpu = *session_of(call).gpu;
  int each = 0;
  gpu.driver.cuOccupancyMaxActiveBlocksPerMultiprocessor(&each, gpu.kernels[kernel], threads, 0);
  return static_cast<i64>(each) * gpu.multiprocessors;
}

Signals* signals(rt::Call* call) { return session_of(call).signals; }

}  // namespace ingot::cuda
