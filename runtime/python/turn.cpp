#include "runtime/python/turn.h"

#include <unordered_set>

#include "runtime/python/object.h"
#include "runtime/python/signals.h"

namespace ingot::python {
namespace {

// The GIL guards it. Daemon threads may outlive static objects.
std::unordered_set<Turn*>& all_turns() {
  static auto& turns = *new std::unordered_set<Turn*>;
  return turns;
}

template <auto Action>
Object python_function() {
  static PyMethodDef definition{"fork_hook",
                                [](PyObject* /*self*/, PyObject* /*unused*/) {
                                  Action();
                                  return none().release();
                                },
                                METH_NOARGS, nullptr};
  return own(PyCFunction_New(&definition, nullptr));
}

}  // namespace

Turn::Turn() { all_turns().insert(this); }

Turn::~Turn() { all_turns().erase(this); }

bool Turn::is_held_here() const {
  return holder_.load(std::memory_order_relaxed) == std::this_thread::get_id();
}

void Turn::refuse_holder() const {
  if (is_held_here())
    refuse("a custom operator or a signal handler cannot use the state of the call that runs it");
}

void Turn::lock() {
  if (try_lock()) return;
  // Waiting by the steady clock needs glibc 2.30.
  while (!mutex_.try_lock_until(std::chrono::system_clock::now() + signal_interval)) {
    if (has_handler_raised()) throw Raised{};
  }
  holder_.store(std::this_thread::get_id(), std::memory_order_relaxed);
}

bool Turn::try_lock() {
  refuse_holder();
  if (!mutex_.try_lock()) return false;
  holder_.store(std::this_thread::get_id(), std::memory_order_relaxed);
  return true;
}

void Turn::unlock() {
  holder_.store({}, std::memory_order_relaxed);
  mutex_.unlock();
}

void Turn::refuse_if_torn() const {
  if (is_torn_)
    refuse(
        "this process was forked while another thread's call was changing the state: reset the state first");
}

// Keeping the GIL lets no new call begin. A call that is endless, or needs the GIL, outlasts the wait.
void Turn::before_fork() {
  const auto deadline = std::chrono::system_clock::now() + std::chrono::seconds(1);
  for (Turn* turn : all_turns()) {
    if (turn->is_held_here() || !turn->mutex_.try_lock_until(deadline)) continue;
    turn->holder_.store(std::this_thread::get_id(), std::memory_order_relaxed);
    turn->is_held_for_fork_ = true;
  }
}

void Turn::after_fork(bool is_child) {
  for (Turn* turn : all_turns()) {
    if (turn->is_held_here()) {
      if (std::exchange(turn->is_held_for_fork_, false)) turn->unlock();
    } else if (is_child) {  // Any holder has no thread here.
      const bool was_in_use = !turn->mutex_.try_lock();
      if (was_in_use && !std::exchange(turn->is_held_for_fork_, false)) turn->is_torn_ = true;
      new (&turn->mutex_) std::timed_mutex;
      turn->holder_.store({}, std::memory_order_relaxed);
    }
  }
}

void Turn::watch_forks() {
  const Object os = own(PyImport_ImportModule("os"));
  const Object hooks =
      own(Py_BuildValue("{sOsOsO}", "before", python_function<before_fork>().get(), "after_in_parent",
                        python_function<[] { after_fork(false); }>().get(), "after_in_child",
                        python_function<[] { after_fork(true); }>().get()));
  own(PyObject_Call(own(PyObject_GetAttrString(os.get(), "register_at_fork")).get(),
                    own(PyTuple_New(0)).get(), hooks.get()));
}

}  // namespace ingot::python
