// Runs a call whose rows are independent as bands of rows. A thread takes a band through the whole model, so
// what one step hands to the next stays in its cache, and no thread waits for another between steps.
//
// The bands depend on the sizes alone, so results do not depend on the number of threads.
#include <algorithm>
#include <atomic>

#include "runtime/objects.h"
#include "runtime/tensors.h"

namespace ingot::rt {

// Runs one band after another. Its context has a workspace of its own.
struct Runner {
  Context* context;
  i64* input_sizes;  // Of all inputs in a row.
};

namespace {

// All inputs have equally many, or this is 0.
i64 rows_of(const Context& context) {
  const i64 rows = context.inputs[0].sizes[0];
  for (int index = 1; index < context.entry->input_count; ++index) {
    if (context.inputs[index].sizes[0] != rows) return 0;
  }
  return rows;
}

i64 row_bytes(const Context& context, const Leaf& leaf, const i64* sizes) {
  return dense_bytes(describe_leaf(*context.model, leaf, sizes)) / sizes[0];
}

// Small bands read the weights more often, so they are only for having enough to go round.
i64 count_bands(const Context& context, i64 rows) {
  constexpr i64 enough_bands = 32;
  i64 bytes = 0;
  for (int index = 0; index < context.entry->input_count; ++index)
    bytes += row_bytes(context, context.entry->inputs[index], context.inputs[index].sizes);
  if (bytes == 0) return 1;
  const i64 most = std::min<i64>(rows / ((context.entry->band_bytes + bytes - 1) / bytes),
                                 rows / context.entry->band_rows);
  const i64 wanted = std::max({std::min<i64>(most, 2), std::min(most / 2, enough_bands), most / 8});
  if (wanted < 2) return 1;
  i64 count = i64{1} << (63 - __builtin_clzll(wanted));
  const auto is_even = [&] { return (rows + count - 1) / count * count <= rows + rows / 8; };
  while (count <= enough_bands && !is_even()) count /= 2;
  return count;
}

bool add_runners(Context& context, int count) {
  Runners& runners = context.runners;
  if (runners.all == nullptr) runners.all = allocate_zeroed<Runner>(context.threads);
  if (runners.all == nullptr) return false;
  int axes = 0;
  for (int index = 0; index < ingot_program.entry_count; ++index) {
    const Entry& entry = ingot_program.entries[index];
    for (int input = 0; input < entry.input_count; ++input) axes += entry.inputs[input].rank;
  }
  for (Report ignored; runners.count < count; ++runners.count) {
    const Runner runner{create_context(*context.model, nullptr, ignored), allocate_zeroed<i64>(axes)};
    if (runner.context == nullptr || runner.input_sizes == nullptr) {
      destroy_context(runner.context);
      free(runner.input_sizes);
      return false;
    }
    runners.all[runners.count] = runner;
  }
  return true;
}

class BandedCall {
 public:
  BandedCall(Context& context, i64 rows, i64 count)
      : context_(context), entry_(*context.entry), rows_(rows), count_(count) {}

  // A guard may accept the whole call and refuse a part of it.
  bool pass_guards() const {
    const Runner& runner = context_.runners.all[0];
    const auto passes = [&](i64 band) {
      bind_inputs(runner, band);
      return entry_.output_sizes(runner.context, runner.context->checked_sizes) &&
             are_whole_rows(runner.context->checked_sizes, band);
    };
    return passes(0) && passes(count_ - 1);
  }

  // Where fewer bands are left than there are threads, equal teams take them.
  IngotStatus run() {
    share_memory_limit();
    ThreadPool& pool = context_.model->pool;
    const ThreadPool::Booking booking = pool.book(context_.caller);
    const int threads = booking.size();
    while (end_ < count_ && status_ == INGOT_OK) {
      int teams = static_cast<int>(std::min<i64>(threads, count_ - end_));
      while (threads % teams != 0) --teams;
      next_ = end_;
      end_ += (count_ - end_) / teams * teams;
      pool.run_in_teams(booking, teams, run_bands, this);
    }
    pool.release(booking);
    return status_;
  }

 private:
  i64 first_row_of(i64 band) const { return rows_ / count_ * band + std::min<i64>(band, rows_ % count_); }

  bool are_whole_rows(const i64* sizes, i64 band) const {
    const i64* whole = context_.checked_sizes;
    for (int index = 0; index < entry_.output_count; ++index) {
      for (int axis = 0; axis < entry_.outputs[index].rank; ++axis, ++sizes, ++whole) {
        if (*sizes != (axis == 0 ? first_row_of(band + 1) - first_row_of(band) : *whole)) return false;
      }
    }
    return true;
  }

  void share_memory_limit() const {
    const Runners& runners = context_.runners;
    const i64 own = context_.workspace.bytes - runners.bytes + context_.output_bytes;
    for (int index = 0; index < runners.count && has_memory_limit(context_); ++index) {
      Context& runner = *runners.all[index].context;
      runner.memory_limit = (context_.memory_limit - own) / runners.count;
      if (runner.workspace.bytes > runner.memory_limit) release_workspace(runner);
    }
  }

  void bind_inputs(const Runner& runner, i64 band) const {
    Context& own = *runner.context;
    own.report.clear();
    i64* sizes = runner.input_sizes;
    for (int index = 0; index < entry_.input_count; ++index) {
      const auto [data, whole] = context_.inputs[index];
      const Leaf& leaf = entry_.inputs[index];
      own.arguments[index] = {
          static_cast<char*>(data) + first_row_of(band) * row_bytes(context_, leaf, whole), sizes};
      *sizes++ = first_row_of(band + 1) - first_row_of(band);
      for (int axis = 1; axis < leaf.rank; ++axis) *sizes++ = whole[axis];
    }
  }

  void bind_outputs(Context& own, i64 band) const {
    const i64* sizes = context_.checked_sizes;
    for (int index = 0; index < entry_.output_count; sizes += entry_.outputs[index++].rank) {
      own.outputs[index] = static_cast<char*>(context_.outputs[index]) +
                           first_row_of(band) * row_bytes(context_, entry_.outputs[index], sizes);
    }
  }

  static void run_bands(void* closure, int number, const ThreadPool::Caller& team) {
    BandedCall& bands = *static_cast<BandedCall*>(closure);
    const Context& whole = bands.context_;
    const Runner& runner = whole.runners.all[number];
    Context& own = *runner.context;
    own.request = whole.request;
    own.entry = whole.entry;
    own.cancel_check = whole.cancel_check;
    own.cancel_check_user = whole.cancel_check_user;
    own.caller = team;
    own.threads = team.own.size() == 1 ? 1 : whole.threads;
    own.serial = whole.serial;
    for (i64 band = bands.next_++; band < bands.end_ && bands.status_ == INGOT_OK; band = bands.next_++) {
      bands.bind_inputs(runner, band);
      bands.bind_outputs(own, band);
      if (!whole.model->runs[whole.entry - ingot_program.entries](&own))
        bands.status_ = own.report.status() == INGOT_CANCELLED ? INGOT_CANCELLED : INGOT_REFUSED;
    }
    own.caller = {};
  }

  Context& context_;
  const Entry& entry_;
  const i64 rows_, count_;
  i64 end_ = 0;  // Of the bands that the present teams share.
  std::atomic<i64> next_ = 0;
  std::atomic<IngotStatus> status_ = INGOT_OK;
};

bool has_known_outputs(const Context& context) {
  const i64* sizes = context.checked_sizes;
  for (int index = 0; index < context.entry->output_count; ++index) {
    for (int axis = 0; axis < context.entry->outputs[index].rank; ++axis) {
      if (*sizes++ < 0) return false;
    }
  }
  return true;
}

bool find_outputs(Context& context) {
  const i64* sizes = context.checked_sizes;
  for (int index = 0; index < context.entry->output_count; sizes += context.entry->outputs[index++].rank) {
    if (output(&context, index, sizes) == nullptr) return false;
  }
  return true;
}

void count_bytes_of_runners(Context& context) {
  Runners& runners = context.runners;
  context.workspace.bytes -= runners.bytes;
  runners.bytes = 0;
  for (int index = 0; index < runners.count; ++index)
    runners.bytes += runners.all[index].context->workspace.bytes;
  context.workspace.bytes += runners.bytes;
}

}  // namespace

bool run_in_bands(Context& context) {
  const IngotModelOptions& options = context.model->options;
  // The host's functions need not expect to be called from the workers.
  if (context.is_profiled || options.allocate != nullptr || options.parallel_for != nullptr) return false;
  const i64 rows = rows_of(context);
  i64 count = rows < 2 ? 1 : count_bands(context, rows);
  if (count < 2 || !context.entry->output_sizes(&context, context.checked_sizes) ||
      !has_known_outputs(context))
    return false;
  if (!find_outputs(context) ||
      !add_runners(context, static_cast<int>(std::min<i64>(count, context.threads))))
    return false;
  while (count > 1 && !BandedCall(context, rows, count).pass_guards()) count /= 2;
  if (count < 2) return false;
  const IngotStatus status = BandedCall(context, rows, count).run();
  count_bytes_of_runners(context);
  if (status == INGOT_CANCELLED) return context.report.fail(status, "the call was cancelled");
  return status == INGOT_OK;
}

// Each of the model's threads then needs scratch memory in this runner, which many would not repay.
void accept_help(Context& runner) {
  constexpr int most_threads = 16;
  const int threads = runner.model->options.threads;
  if (threads <= most_threads && runner.caller.has_helpers->load(std::memory_order_relaxed))
    runner.threads = threads;
}

void release_idle_runners(Context& context) {
  for (int index = 0; index < context.runners.count; ++index) {
    Context& runner = *context.runners.all[index].context;
    runner.serial = context.serial;
    release_idle_blocks(runner);
  }
  count_bytes_of_runners(context);
}

void release_runners(Context& context) {
  Runners& runners = context.runners;
  for (int index = 0; index < runners.count; ++index) {
    destroy_context(runners.all[index].context);
    free(runners.all[index].input_sizes);
  }
  free(runners.all);
  context.workspace.bytes -= runners.bytes;
  runners = {};
}

}  // namespace ingot::rt
