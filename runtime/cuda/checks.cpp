// Checks that kernels make. The call waits only for the last kernel that can fail, not for those after it.
#include <sched.h>

#include "kernels/states.h"
#include "runtime/cuda/session.h"
#include "runtime/machine/machine.h"

namespace ingot::cuda {
namespace {

bool await_publication(Session& session) {
  constexpr int polls_between_queries = 2048;
  const u32 awaited = ++session.published;
  for (;;) {
    for (int poll = 0; poll < polls_between_queries; ++poll) {
      if (__atomic_load_n(&session.mailbox->published, __ATOMIC_ACQUIRE) == awaited) return true;
      rt::relax();
    }
    const Driver& driver = session.driver();
    const CUresult progress =
        session.owes_verdict ? query(driver, session.fence) : driver.cuStreamQuery(session.stream);
    if (progress != CUDA_ERROR_NOT_READY) return session.check(progress, "run the model");
    sched_yield();
  }
}

}  // namespace

u32 expect(rt::Call* call, const char* text, bool shows_value, const rt::Shown* values, int count) {
  Session& session = session_of(call);
  if (session.is_caller_capturing()) return 0;
  const Check check{text, shows_value, call->has_written, session.check_values.size(), count};
  if (!session.check_values.append(rt::Shown(i64{0})) || !session.check_values.append(values, count) ||
      !session.checks.append(check)) {
    session.lacks_memory();
    return 0;
  }
  session.next_kernel_checks = true;
  return session.checks.size();
}

bool await_verdict(Session& session) {
  if (!await_publication(session)) return false;
  const u32 number = session.mailbox->failed_check;
  if (number == 0) return true;
  session.mailbox->failed_check = 0;
  session.has_old_failure = true;
  if (number > session.checks.size()) {
    return session.context->report.fail(INGOT_DEVICE_ERROR,
                                        "an earlier call was cut short by a device error");
  }
  const Check& check = session.checks[number - 1];
  session.context->has_written = check.had_written;
  if (strncmp(check.text, unwritable_position, sizeof unwritable_position - 1) == 0)
    session.context->missed_position = session.mailbox->shown;
  rt::Shown* values = &session.check_values[check.first_value];
  values[0] = session.mailbox->shown;
  const int shown = check.shows_value ? 1 : 0;
  return session.context->report.refuse(check.text, values + 1 - shown, check.value_count + shown);
}

bool deliver_owed_verdict(Session& session) {
  rt::Report& report = session.context->report;
  const bool has_passed = await_verdict(session);
  session.owes_verdict = false;
  discard_queue(session);
  if (has_passed) return true;
  const rt::Report cause = report;
  report.clear();
  const bool is_midway = cause.status() == INGOT_REFUSED && session.context->has_written;
  return report.fail(is_midway ? INGOT_FAILED_MIDWAY : cause.status(), "the previous call failed: %s",
                     cause.text());
}

}  // namespace ingot::cuda
