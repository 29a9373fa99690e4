// A context's life on the GPU, and what surrounds each vector of its work.
#include "runtime/cuda/session.h"

namespace ingot::cuda {
namespace {

using rt::Context;

bool set_up(Session& session) {
  const Current current(*session.gpu);
  if (!create_signals(session, session.signals) ||
      !session.check(
          session.driver().cuMemAllocHost(reinterpret_cast<void**>(&session.mailbox), sizeof(Mailbox)),
          "create a context")) {
    return false;
  }
  *session.mailbox = {};
  return true;
}

void restore_callers_thread(Session& session) {
  CUcontext popped = nullptr;
  if (session.has_pushed_context) session.driver().cuCtxPopCurrent(&popped);
  session.driver().cuThreadExchangeStreamCaptureMode(&session.callers_mode);
}

bool join_stream(Session& session) {
  const Driver& driver = session.driver();
  const char* what = "use the stream";
  session.stream = static_cast<CUstream>(session.context->stream);
  if (session.stream == nullptr || session.stream == CU_STREAM_LEGACY) {
    session.stream_id = default_stream;
    return follow(session, session.fence);
  }
  CUstreamCaptureStatus status = CU_STREAM_CAPTURE_STATUS_NONE;
  if (!session.check(driver.cuStreamIsCapturing(session.stream, &status), what)) return false;
  if (status == CU_STREAM_CAPTURE_STATUS_NONE) {
    // Handles do not tell streams apart: CU_STREAM_PER_THREAD is each thread's own, and others are reused.
    return session.check(driver.cuStreamGetId(session.stream, &session.stream_id), what) &&
           follow(session, session.fence);
  }
  cuuint64_t capture = 0;
  CUgraph graph = nullptr;
  if (!session.check(driver.cuStreamGetCaptureInfo_v3(session.stream, &status, &capture, &graph, nullptr,
                                                      nullptr, nullptr),
                     what) ||
      (status != CU_STREAM_CAPTURE_STATUS_ACTIVE &&
       !session.check(CUDA_ERROR_STREAM_CAPTURE_INVALIDATED, what))) {
    return false;
  }
  session.capture = capture + 1;
  return enter_host_graph(session, graph);
}

Fence& fence_of(const rt::State& state) { return data_of(state).fence; }

}  // namespace

bool create_signals(const Session& session, Signals*& signals) {
  const Driver& driver = session.driver();
  const char* what = "create a context";
  CUdeviceptr address = 0;
  if (!session.check(driver.cuMemAlloc(&address, sizeof(Signals)), what)) return false;
  signals = reinterpret_cast<Signals*>(pointer_to(address));
  CUstream stream = session.gpu->own_stream;
  return session.check(driver.cuMemsetD8Async(address, 0, sizeof(Signals), stream), what) &&
         session.check(driver.cuStreamSynchronize(stream), what);
}

bool open_context(Context& context) {
  auto* session = rt::create_zeroed<Session>();
  if (session == nullptr) return context.report.fail(INGOT_OUT_OF_MEMORY, "there is no memory for a context");
  context.device_data = session;
  session->context = &context;
  session->gpu = &gpu_of(*context.model);
  if (set_up(*session)) return true;
  close_context(context);
  return false;
}

void close_context(Context& context) {
  Session& session = session_of(&context);
  const Driver& driver = session.driver();
  const Current current(*session.gpu);
  await(driver, session.fence);
  destroy_events(driver, session.fence);
  destroy_graphs(session);
  if (session.plans != nullptr) destroy_plans(session);
  if (session.signals != nullptr) driver.cuMemFree(address_of(session.signals));
  if (session.mailbox != nullptr) driver.cuMemFreeHost(session.mailbox);
  session.~Session();
  free(&session);
  release_dead_host_graphs(*context.model);
}

bool enter(Context& context) {
  Session& session = session_of(&context);
  const Driver& driver = session.driver();
  CUcontext current = nullptr;
  driver.cuCtxGetCurrent(&current);
  session.has_pushed_context = current != session.gpu->primary;
  if (session.has_pushed_context &&
      !session.check(driver.cuCtxPushCurrent(session.gpu->primary), "use the device"))
    return false;
  session.callers_mode = CU_STREAM_CAPTURE_MODE_RELAXED;  // As in Current.
  driver.cuThreadExchangeStreamCaptureMode(&session.callers_mode);

  constexpr u64 entries_between_sweeps = 64;
  if (++session.entries % entries_between_sweeps == 0) release_dead_host_graphs(*context.model);
  session.is_entered = (!session.owes_verdict || deliver_owed_verdict(session)) && join_stream(session);
  if (!session.is_entered) restore_callers_thread(session);
  return session.is_entered;
}

void leave(Context& context) {
  Session& session = session_of(&context);
  if (context.report.status() == INGOT_OK) {
    flush(session, context.defers_checks ? Verdict::deferred : Verdict::awaited);
  } else {
    discard_queue(session);
  }
  for (Fence* fence : session.state_fences) advance(session, *fence);
  session.state_fences.clear();
  if (session.is_caller_capturing()) {
    leave_host_graph(session);
  } else {
    advance(session, session.fence);
  }
  session.is_entered = false;
  restore_callers_thread(session);
}

bool synchronize(Context& context) {
  Session& session = session_of(&context);
  if (context.report.status() != INGOT_OK) discard_queue(session);
  if (session.is_caller_capturing())
    return context.report.fail(INGOT_REFUSED, "this waits for the device, so a stream cannot capture it");
  const bool is_flushed = flush(session);
  return session.check(session.driver().cuStreamSynchronize(session.stream), "run the model") && is_flushed;
}

bool wait(Context& context) {
  Session& session = session_of(&context);
  const Current current(*session.gpu);
  return session.check(await(session.driver(), session.fence), "run the model") &&
         (!session.owes_verdict || deliver_owed_verdict(session));
}

void retire(Context& context, const rt::Allocation& block) {
  Session& session = session_of(&context);
  if (session.is_caller_capturing()) return keep_for_host_graph(session, block);
  const Current current(*session.gpu);
  if (session.is_entered) {
    synchronize(context);
  } else if (const CUresult result = await(session.driver(), session.fence);
             !session.check(result, "run the model")) {
    // The work may go on, and a leak does less harm than freeing what it uses.
    if (result == CUDA_ERROR_STREAM_CAPTURE_IMPLICIT) return;
  }
  rt::release(*context.model, block.data, block.capacity);
}

bool open_state(rt::State& state) {
  auto* data = rt::create_zeroed<StateData>();
  if (data != nullptr) data->fence.outlasts_captures = true;
  state.device_data = data;
  return data != nullptr;
}

void close_state(rt::State& state) {
  const Gpu& gpu = gpu_of(*state.model);
  const Current current(gpu);
  await(gpu.driver, fence_of(state));
  destroy_events(gpu.driver, fence_of(state));
  release_pages(state);
  free(state.device_data);
}

bool use_state(Context& context, const rt::State& state) {
  Session& session = session_of(&context);
  return (!session.is_caller_capturing() || keep_whole(session, state)) && follow(session, fence_of(state)) &&
         (session.state_fences.append(&fence_of(state)) || session.lacks_memory());
}

}  // namespace ingot::cuda
