#include "runtime/python/signals.h"

#include <Python.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <ctime>

namespace ingot::python {
namespace {

// It is good to a few milliseconds, and takes a few nanoseconds to read.
std::chrono::nanoseconds coarse_time() {
  timespec now{};
  clock_gettime(CLOCK_MONOTONIC_COARSE, &now);
  return std::chrono::seconds(now.tv_sec) + std::chrono::nanoseconds(now.tv_nsec);
}

}  // namespace

bool has_handler_raised() {
  if (syscall(SYS_gettid) != getpid()) return false;  // Only the main thread runs handlers.
  const PyGILState_STATE gil = PyGILState_Ensure();
  const bool has_raised = PyErr_CheckSignals() != 0;
  PyGILState_Release(gil);
  return has_raised;
}

void SignalWatch::begin_call() {
  caller_ = std::this_thread::get_id();
  due_ = {};
}

bool SignalWatch::poll() {
  if (caller_ != std::this_thread::get_id() || coarse_time() < due_) return false;
  if (due_.count() != 0 && has_handler_raised()) return true;
  due_ = coarse_time() + signal_interval;
  return false;
}

}  // namespace ingot::python
