// Asks the host whether a call is to go on.
#include "runtime/objects.h"

namespace ingot::rt {
namespace {

bool poll(Context& context, bool runs_check) {
  if (context.request == nullptr) return true;
  const i32* flag = context.request->cancel;
  const bool is_cancelled =
      (flag != nullptr && __atomic_load_n(flag, __ATOMIC_RELAXED) != 0) ||
      (runs_check && context.cancel_check != nullptr && context.cancel_check(context.cancel_check_user) != 0);
  return !is_cancelled || context.report.fail(INGOT_CANCELLED, "the call was cancelled");
}

}  // namespace

bool keep_going(Call* call) {
  // A step may take as little as the host's check does, and a long one polls by itself.
  constexpr u32 steps_per_check = 16;
  Context& context = *static_cast<Context*>(call);
  if (context.caller.has_helpers != nullptr) accept_help(context);
  return poll(context, context.poll_count++ % steps_per_check == 0);
}

bool keep_going_in_kernel(Call* call) {
  if (call->part != nullptr) return true;  // Its chain polls between strips.
  Context& context = *static_cast<Context*>(call);
  return context.report.status() == INGOT_OK && poll(context, true);
}

}  // namespace ingot::rt
