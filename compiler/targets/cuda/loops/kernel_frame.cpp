#include "compiler/targets/cuda/loops/kernel_frame.h"

#include <algorithm>
#include <utility>

namespace ingot::codegen::cuda {
namespace {

using fmt::format;
using Kind = Statement::Kind;

bool changes_callers_memory(const Routine& routine) {
  return std::ranges::any_of(written_buffers_of(routine.step), [&](BufferId id) {
    return routine.buffers.at(id).kind == Buffer::Kind::input ||
           routine.buffers.at(id).kind == Buffer::Kind::state;
  });
}

void for_each_statement(Kernel& kernel, const std::function<void(Statement&)>& visitor) {
  for (Stage& stage : kernel.stages) std::ranges::for_each(stage.statements, visitor);
}

// Where no two points collide, a combining store is a load and a plain store.
void expand_combining_stores(Kernel& kernel) {
  for_each_statement(kernel, [](Statement& store) {
    if (store.kind != Kind::store || !store.combine) return;
    store.value = combine(
        *store.combine, load(store.buffer, store.value.dtype(), {&store.offset, 1}, store.mask), store.value);
    store.combine.reset();
  });
}

// Gives each row of the remaining row buffers a place of its own in scratch memory.
void place_row_buffers(KernelJob& job) {
  const Routine& routine = job.source.routine();
  const auto is_row = [&](BufferId id) {
    return routine.buffers.contains(id) && routine.buffers.at(id).kind == Buffer::Kind::row;
  };
  std::map<BufferId, Expr> starts;
  Expr bytes = 0;
  const auto moved = [&](BufferId id, Expr offset) {
    const Buffer& buffer = routine.buffers.at(id);
    if (starts.try_emplace(id, bytes).second) {
      bytes = bytes + 64 * ceil_div(job.kernel.row.extent * buffer.count() * byte_size(buffer.dtype), 64);
    }
    return job.kernel.row.axis * buffer.count() + offset;
  };
  const auto moved_load = [&](Expr part) {
    if (part.op() != Op::load || part.subscripts().empty() || !is_row(part.source())) return part;
    return with_operands(part, Exprs{part.mask(), moved(part.source(), part.subscripts()[0])});
  };
  for_each_statement(job.kernel, [&](Statement& statement) {
    transform_statement(statement, [&](Expr expr) { return rewrite_upward(expr, moved_load); });
    if (statement.kind == Kind::store && is_row(statement.buffer))
      statement.offset = moved(statement.buffer, statement.offset);
  });
  if (starts.empty()) return;

  Printer& host = job.source.host();
  // The teams' partial results take the front of the scratch memory.
  host.out().line("char* const rows = rt::scratch(call, most_partial_bytes(call) + {});", host.scalar(bytes));
  job.source.call("rows");
  for (const auto& [id, start] : starts) {
    const std::string name = format("r{}", job.more_buffers.size());
    host.out().line("auto* const {} = ({}*)(rows + most_partial_bytes(call) + {});", name,
                    source_name_of(routine.buffers.at(id).dtype), host.scalar(start));
    job.more_buffers[id] = name;
  }
}

// A local is known by the buffer that it is stored to. It gets a number of its own, which no buffer has.
void rename_locals(Kernel& kernel) {
  const auto local_of = [](BufferId buffer) { return std::numeric_limits<BufferId>::max() - buffer; };
  const auto renamed = [&](Expr part) {
    const bool is_local = part.op() == Op::load && part.subscripts().empty();
    return is_local ? load(local_of(part.source()), part.dtype(), {}) : Expr();
  };
  for_each_statement(kernel, [&](Statement& statement) {
    if (statement.kind == Kind::accumulate) statement.buffer = local_of(statement.buffer);
    transform_statement(statement, [&](Expr expr) { return rewrite(expr, renamed); });
  });
}

}  // namespace

KernelFrame::KernelFrame(const KernelJob& job, const std::string& bounds, std::vector<Parameter> more)
    : job_(job),
      sizes_(job.source.routine()),
      stage_printer_(sizes_, job.source.device()),
      opened_(job.source.open_kernel(bounds, parameters_with(std::move(more)))) {
  Printer& device = job.source.device();
  for (const auto& [id, name] : job.more_buffers) device.name_buffer(id, name);
  int number = 0;
  for (const Statement* check : statements_of(job.kernel, Kind::check))
    stage_printer_.name_check(*check, format("check{}", number++));
  device.out().line("let_next_kernel_start();");
}

std::vector<Parameter> KernelFrame::parameters_with(std::vector<Parameter> more) const {
  for (const auto& [id, name] : job_.more_buffers) {
    more.push_back({format("{}*", source_name_of(job_.source.routine().buffers.at(id).dtype)), name, name});
  }
  for (size_t number = 0; number < job_.source.routine().texts.size(); ++number) {
    more.push_back({"u32", format("check{}", number), format("check{}", number)});
  }
  more.push_back({"Signals*", "signals", "signals(call)"});
  return more;
}

Expr KernelFrame::define(const std::string& name, const std::string& value, int64_t highest) {
  if (highest == 0) return 0;
  Printer& device = job_.source.device();
  const auto [known, is_new] = symbols_.try_emplace(name);
  if (is_new) known->second = symbol(name, DType::index, {0, highest});
  device.out().line("const i64 {} = {};", name, value);
  device.name(known->second, name);
  return known->second;
}

bool KernelFrame::is_weight(BufferId buffer) const {
  const auto& buffers = job_.source.routine().buffers;
  return buffers.contains(buffer) && buffers.at(buffer).kind == Buffer::Kind::weight;
}

void KernelFrame::await_inputs(const std::function<void()>& start_loads) {
  if (std::exchange(has_waited_, true)) return;
  SourceText& out = job_.source.device().out();
  out.line("await_previous_kernel();");
  if (!changes_callers_memory(job_.source.routine())) return;
  out.line("const bool is_refused = has_failed(signals);");
  if (start_loads) start_loads();
  out.line("if (is_refused) return;");
}

std::string KernelFrame::next_total(int ahead) const { return format("total{}", total_count_ + ahead); }

std::vector<std::string> KernelFrame::begin_totals(const Stage& stage, int lanes) {
  std::vector<std::string> endings;
  for (const Statement& statement : stage.statements) {
    if (statement.kind != Kind::accumulate) continue;
    const Reducer reducer = statement.combine.value_or(Reducer::sum);
    const DType type = compute_type(statement.value.dtype());
    const std::string name = next_total(0);
    ++total_count_;
    const std::string identity = literal_text(identity_of(reducer, type));
    job_.source.device().out().line("{} {}[] = {{{}}};", register_type(type), name,
                                    listed(std::vector(lanes, identity)));
    stage_printer_.provide(statement.buffer, name + (lanes > 1 ? "[lane]" : "[0]"), lanes > 1);
    endings.push_back(format("team.reduce<{}>({}, {});", reducer_name(reducer), name, identity));
  }
  return endings;
}

void KernelFrame::launch(const std::string& shape, std::string_view launcher) {
  job_.source.device().close("}\n");
  Printer& host = job_.source.host();
  size_t number = 0;
  for (const Statement* check : statements_of(job_.kernel, Kind::check)) {
    const std::vector<std::string> values = shown_values(check->message.values, host);
    if (!values.empty()) host.out().line("const rt::Shown shown{}[] = {{{}}};", number, listed(values));
    host.out().line("const u32 check{} = expect(call, (const char*)arguments[{}].pointer, {}, {}, {});",
                    number, job_.source.routine().first_text_slot() + number, check->shows_value,
                    values.empty() ? "nullptr" : format("shown{}", number), values.size());
    ++number;
  }
  job_.source.launch(opened_, shape, launcher);
}

void print_kernel(RoutineSource& source, Kernel kernel, const std::map<BufferId, std::string>& more) {
  KernelJob job{source, std::move(kernel), more};
  if (!job.kernel.is_serial) expand_combining_stores(job.kernel);
  rename_locals(job.kernel);
  if (job.kernel.form == Kernel::Form::transposing) return print_transposing(job);
  const bool has_loops =
      std::ranges::any_of(job.kernel.stages, [](const Stage& stage) { return !stage.loops.empty(); });
  if (job.kernel.form == Kernel::Form::across && !has_loops) return print_pointwise(job);
  if (job.kernel.form == Kernel::Form::along_rows) {
    forward_stores(job.kernel, source.routine());
    place_row_buffers(job);
  }
  print_team_kernel(job);
}

}  // namespace ingot::codegen::cuda
