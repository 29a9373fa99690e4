// Orders the uses of one workspace or state across streams, on the device.
//
// Every use ends with an event, because by the next use its stream may be gone, capturing, or another
// thread's. Waiting for the whole device instead would break any capture in the process. None of that befalls
// the default stream, so there a context saves the event until somebody needs it.
#include "runtime/cuda/session.h"

namespace ingot::cuda {
namespace {

constexpr const char* what = "order work across streams";

bool ensure_event(const Session& session, CUevent& event) {
  return event != nullptr ||
         session.check(session.driver().cuEventCreate(&event, CU_EVENT_DISABLE_TIMING), what);
}

CUresult record_late(const Driver& driver, Fence& fence) {
  if (!fence.is_unrecorded) return CUDA_SUCCESS;
  // While a blocking stream captures, this fails harmlessly, where recording would spoil the capture.
  CUstreamCaptureStatus status{};
  CUresult result = driver.cuStreamIsCapturing(CU_STREAM_LEGACY, &status);
  if (result == CUDA_SUCCESS)
    result = driver.cuEventRecordWithFlags(fence.event, CU_STREAM_LEGACY, CU_EVENT_RECORD_DEFAULT);
  fence.is_unrecorded = result != CUDA_SUCCESS;
  return result;
}

}  // namespace

bool follow(const Session& session, Fence& fence) {
  const Driver& driver = session.driver();
  if (session.is_caller_capturing()) {
    if (fence.capture == session.capture)
      return session.check(driver.cuStreamWaitEvent(session.stream, fence.within_capture, 0), what);
    return !fence.outlasts_captures ||
           (ensure_event(session, fence.event) &&
            session.check(driver.cuStreamWaitEvent(session.stream, fence.event, CU_EVENT_WAIT_EXTERNAL),
                          what));
  }
  if (fence.event == nullptr || (fence.stream == session.stream_id && !fence.is_moved_by_replays))
    return true;
  return session.check(record_late(driver, fence), what) &&
         session.check(driver.cuStreamWaitEvent(session.stream, fence.event, 0), what);
}

bool advance(const Session& session, Fence& fence) {
  const auto record = [&](CUevent& event, CUevent_record_flags flags) {
    return ensure_event(session, event) &&
           session.check(session.driver().cuEventRecordWithFlags(event, session.stream, flags), what);
  };
  if (!session.is_caller_capturing()) {
    fence.stream = session.stream_id;
    fence.is_unrecorded = fence.stream == default_stream && !fence.outlasts_captures;
    return fence.is_unrecorded ? ensure_event(session, fence.event)
                               : record(fence.event, CU_EVENT_RECORD_DEFAULT);
  }
  if (fence.outlasts_captures) {
    fence.is_moved_by_replays = true;
    if (!record(fence.event, CU_EVENT_RECORD_EXTERNAL)) return false;
  }
  if (!record(fence.within_capture, CU_EVENT_RECORD_DEFAULT)) return false;
  fence.capture = session.capture;
  return true;
}

CUresult query(const Driver& driver, Fence& fence) {
  const CUresult result = record_late(driver, fence);
  return result != CUDA_SUCCESS || fence.event == nullptr ? result : driver.cuEventQuery(fence.event);
}

CUresult await(const Driver& driver, Fence& fence) {
  const CUresult result = record_late(driver, fence);
  return result != CUDA_SUCCESS || fence.event == nullptr ? result : driver.cuEventSynchronize(fence.event);
}

void destroy_events(const Driver& driver, Fence& fence) {
  if (fence.event != nullptr) driver.cuEventDestroy(fence.event);
  if (fence.within_capture != nullptr) driver.cuEventDestroy(fence.within_capture);
}

}  // namespace ingot::cuda
