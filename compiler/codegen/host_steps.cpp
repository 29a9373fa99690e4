// Prints a program's steps as the host's functions.
#include <algorithm>

#include "compiler/codegen/host_functions.h"
#include "compiler/codegen/wrapper.h"
#include "compiler/support/error.h"

namespace ingot::codegen {
namespace {

using fmt::format;
using Kind = Buffer::Kind;

class HostPrinter {
 public:
  HostPrinter(const EntryPoint& entry, RoutineTable& table, HostFunctions& code)
      : entry_(entry), program_(*entry.program), table_(table), code_(code) {}

  void print_output_sizes() {
    print_entry();
    Exprs sizes;
    for (const GraphOutput& output : entry_.graph->outputs)
      std::ranges::copy(shape_of(output, *entry_.graph), std::back_inserter(sizes));
    code_.each(sizes.size(), [&](size_t i) {
      out().line("frame.sizes[{}] = {};", i,
                 is_known_on_entry(program_, sizes[i]) ? code_.scalar(sizes[i]) : "-1");
    });
  }

  std::vector<StepDescription> print_run() {
    print_entry();
    print_arena();
    print_room();
    const std::span steps(program_.body);
    const size_t checks = count_steps_that_only_check();
    print(steps.first(checks));
    out().line("if (call->only_checks) return false;");
    print(steps.subspan(checks));
    return std::move(descriptions_);
  }

 private:
  SourceText& out() const { return code_.out(); }

  bool writes_callers_memory(const Step& step) const {
    return std::ranges::any_of(written_buffers_of(step), [&](BufferId id) {
      return program_.buffers[id].kind == Kind::input || program_.buffers[id].kind == Kind::state;
    });
  }

  // Up to the last that may refuse a call, of those that leave no trace.
  size_t count_steps_that_only_check() const {
    size_t count = 0;
    for (size_t i = 0; i < program_.body.size(); ++i) {
      bool has_effect = false, may_refuse = false;
      for_each_step(std::span(program_.body).subspan(i, 1), [&](const Step& each) {
        const auto* call = each.as<step::LibraryCall>();
        const Kernel* kernel = kernel_of(each);
        has_effect |=
            writes_callers_memory(each) || (call != nullptr && !call->composite.operation->is_pure());
        may_refuse |= kernel != nullptr ? !statements_of(*kernel, Statement::Kind::check).empty()
                                        : call == nullptr && each.as<step::Allocate>() == nullptr;
      });
      if (has_effect) break;
      if (may_refuse) count = i + 1;
    }
    return count;
  }

  void refuse_if(const std::string& condition, const Message& message) {
    code_.block(format("if ({})", condition), [&] {
      const std::vector<std::string> values = shown_values(message.values, code_.printer(message.values));
      if (!values.empty()) out().line("const rt::Shown values[] = {{{}}};", listed(values));
      out().line("return rt::refuse(call, {}, {}, {});", string_literal(message.text),
                 values.empty() ? "nullptr" : "values", values.size());
    });
  }

  // The comparisons are printed directly, since the simplifier takes a symbol's range for granted.
  void bind(Expr symbol, const std::string& value, const Origin* origin,
            int64_t known_lowest = Interval::lowest) {
    const std::string& variable = code_.variable_of(symbol);
    out().line("{} = {};", variable, value);
    if (symbol.dtype() != DType::index) return;
    const auto check = [&](char sign, std::string_view words, int64_t bound) {
      const Message why{format("{} is {{}} but must be at {} {}", symbol.name(), words, bound), {symbol}};
      refuse_if(format("{} {} {}", variable, sign, literal_text(bound)), with_source(why, origin));
    };
    if (symbol.range().low > known_lowest) check('<', "least", symbol.range().low);
    if (symbol.range().high < Interval::highest) check('>', "most", symbol.range().high);
  }

  void print_entry() {
    const auto& inputs = entry_.graph->inputs;
    code_.each(inputs.size(), [&](size_t i) {
      for (size_t axis = 0; axis < inputs[i].sizes.size(); ++axis)
        bind(inputs[i].sizes[axis], format("call->inputs[{}].sizes[{}]", i, axis), nullptr, 0);
    });
    print(program_.entry);
  }

  void print_arena() {
    const size_t count = program_.arena_slots.size();
    if (count == 0) return;
    code_.add_member("i64", "slots", count + 1);
    code_.each(count, [&](size_t slot) {
      const Exprs& sizes = program_.arena_slots[slot];
      const std::string end = format("frame.slots[{}]", slot + 1);
      code_.each(sizes.size(),
                 [&](size_t i) { out().line("{0} = max({0}, {1});", end, code_.scalar(sizes[i] + 127)); });
      out().line("if (__builtin_add_overflow(frame.slots[{0}], {1} & -128, &{1})) return overflowed(call);",
                 slot, end);
    });
    out().line("if (!({} = rt::reserve(call, 0, frame.slots[{}]))) return false;",
               code_.add_member("char*", "arena"), count);
  }

  void print_room() {
    Expr positions = entry_.graph->paged_positions;
    if (!is_known_on_entry(program_, positions)) positions = 1;
    for (const Buffer& buffer : program_.buffers) {
      if (buffer.paging && buffer.is_overwritten) positions = buffer.shape[buffer.paging->axis];
    }
    if (!positions.is(0))
      out().line("if (!rt::make_room(call, {})) return false;", code_.scalar(max(positions, 1)));
  }

  std::string address_of(BufferId id) const {
    const Buffer& buffer = program_.buffers[id];
    switch (buffer.kind) {
      case Kind::input: return format("call->inputs[{}].data", buffer.position);
      case Kind::weight: return format("call->weights + {}", entry_.places.at(id));
      case Kind::state: return format("call->state[{}]", entry_.places.at(id));
      default:
        return buffer.kind == Kind::workspace && buffer.block == 0
                   ? format("frame.arena + frame.slots[{}]", buffer.slot)
                   : format("frame.buffer_{}", id);
    }
  }

  std::string arguments_of(const Routine& routine) {
    std::vector<std::string> slots;
    for (const BufferId id : routine.pointers) slots.push_back(format("{{{}}}", address_of(id)));
    for (const Expr argument : routine.arguments) {
      const std::string_view type = is_float(argument.dtype()) ? "f64" : "i64";
      slots.push_back(
          format("{{.{} = {}({})}}", slot_member(argument.dtype()), type, code_.scalar(argument)));
    }
    for (const std::string& text : routine.texts) slots.push_back(format("{{{}}}", string_literal(text)));
    return slots.empty() ? "{}" : listed(slots);
  }

  // Numbers the step, and returns how to refer to its routine.
  std::string add_step(const Step& step, const Routine& routine) {
    const int place = table_.add(routine);
    const auto sourced =
        std::ranges::find_if(step.origins, [](const auto& origin) { return !origin->source.empty(); });
    descriptions_.push_back(
        {format("{}_{}", routine.name, place), sourced == step.origins.end() ? "" : (*sourced)->source});
    return format("frame.routines[{}]", place);
  }

  void print_routine_call(const Step& step) {
    const Routine routine = routine_of(step, program_);
    const std::string arguments = arguments_of(routine), function = add_step(step, routine);
    if (writes_callers_memory(step)) out().line("call->has_written = true;");
    out().open("");
    out().line("const rt::Slot arguments[] = {{{}}};", arguments);
    out().line("if (!perform(call, {}, arguments, {})) return false;  // {}", function,
               descriptions_.size() - 1, routine.name);
    out().close();
  }

  // Declares the step's arguments, and returns its rt::Link.
  std::string print_link(const Step& step, const Link& link, const std::vector<BufferId>& results) {
    const Routine routine = routine_of(step, program_);
    const std::string arguments = arguments_of(routine), function = add_step(step, routine);
    out().line("const rt::Slot arguments_{}[] = {{{}}};  // {}", link.position, arguments, routine.name);
    std::vector<std::string> places;
    for (const BufferId result : results) {
      const auto found = std::ranges::find(routine.pointers, result);
      places.push_back(
          std::to_string(found == routine.pointers.end() ? -1 : found - routine.pointers.begin()));
    }
    const Shape& sizes = step.as<step::LibraryCall>()->result().sizes;
    const Exprs lines{sizes[2], sizes[3], link.line_bytes};
    return format("{{{}, arguments_{}, {}, {}, {}, {}, {}, {}, {}, {}, {{{}}}}}", function, link.position,
                  routine.first_text_slot(), descriptions_.size() - 1,
                  listed(code_.printer(lines).scalars(lines)), link.window.reach, link.window.stride,
                  link.window.padding, link.source, link.addends, listed(places));
  }

  void print_chain(std::span<const Step> steps, int64_t cache_bytes) {
    std::vector<BufferId> results;
    for (const Step& each : steps) {
      if (each.link) results.push_back(each.link->result);
    }
    code_.block("", [&] {
      std::vector<std::string> links;
      for (const Step& each : steps) {
        if (each.link) links.push_back(print_link(each, *each.link, results));
      }
      const std::string images = code_.scalar(steps[0].as<step::LibraryCall>()->result().sizes[0]);
      out().line("const rt::Link links[] = {{{}}};", listed(links));
      out().line("if (!rt::run_chain(call, {{links, {}, {}, {}}})) return false;", links.size(), images,
                 cache_bytes);
    });
  }

  void print_read(const step::Read& read, const Origin* origin) {
    const Buffer& buffer = program_.buffers[read.buffer];
    const std::string_view type = source_name_of(buffer.dtype);
    const bool is_on_host = buffer.kind == Kind::input && entry_.graph->inputs[buffer.position].is_scalar;
    std::string from =
        format("(const {}*)({}) + {}", type, address_of(read.buffer), code_.scalar(read.offset));
    code_.block("", [&] {
      if (!is_on_host) {
        out().line("{} element;", type);
        out().line("if (!fetch(call, &element, {}, sizeof element)) return false;", from);
        from = "&element";
      }
      bind(read.symbol, format("read({})", from), is_on_host ? nullptr : origin);
    });
  }

  void print_allocation(BufferId id) {
    const Buffer& buffer = program_.buffers[id];
    if (allocated_.insert(id).second) code_.add_member("void*", format("buffer_{}", id));
    if (buffer.kind == Kind::workspace) {
      const std::string bytes = code_.scalar(buffer.count() * byte_size(buffer.dtype));
      return out().line("if (!({} = rt::reserve(call, {}, {}))) return false;", address_of(id), buffer.block,
                        bytes);
    }
    const std::vector<std::string> sizes = code_.printer(buffer.shape).scalars(buffer.shape);
    if (!sizes.empty()) out().line("const i64 sizes_{}[] = {{{}}};", id, listed(sizes));
    out().line("if (!({} = rt::output(call, {}, {}))) return false;", address_of(id), buffer.position,
               sizes.empty() ? "nullptr" : format("sizes_{}", id));
  }

  void print_return(const step::Return& result) {
    const DType type = type_of(entry_.graph->outputs[result.position], *entry_.graph);
    const std::string value = code_.scalar(cast(result.value, type));
    out().line("void* const number_{0} = rt::output(call, {0}, nullptr);", result.position);
    out().line("if (!number_{}) return false;", result.position);
    out().line("write(({}*)number_{}, {});", source_name_of(type), result.position, value);
  }

  void print_control_flow(const Step& each) {
    if (const auto* branch = each.as<step::Branch>()) {
      code_.block(format("if ({})", code_.scalar(branch->condition)), [&] { print(branch->then_steps); });
      code_.block("else", [&] { print(branch->else_steps); });
      return;
    }
    const auto& repeat = std::get<step::Repeat>(each.action);
    code_.block(format("for ({0} = 0;; ++{0})", code_.variable_of(repeat.turn)), [&] {
      out().line("if (!rt::keep_going(call) || !pace_queue(call)) return false;");
      print(repeat.test);
      out().line("if (!{}) break;", code_.scalar(repeat.condition));
      print(repeat.body);
    });
  }

  void print(std::span<const Step> steps) {
    code_.each(steps.size(), [&](size_t i) {
      const std::optional<Link>& link = steps[i].link;
      if (!link) {
        print(steps[i]);
      } else if (link->position == 0) {
        print_chain(steps.subspan(i, link->count), link->cache_bytes);
      }
    });
  }

  void print(const Step& each) {
    const Origin* origin = each.origins.empty() ? nullptr : each.origins[0].get();
    if (each.as<step::Launch>() != nullptr || each.as<step::LibraryCall>() != nullptr) {
      if (each.follows_undo) out().line("call->has_written = false;");
      print_routine_call(each);
      if (each.follows_undo) out().line("call->has_written = true;");
    } else if (const auto* read = each.as<step::Read>()) {
      print_read(*read, origin);
    } else if (const auto* binding = each.as<prim::Bind>()) {
      bind(binding->symbol, code_.scalar(binding->value), origin);
    } else if (const auto* guard = each.as<prim::Guard>()) {
      refuse_if("!" + code_.scalar(guard->condition), with_source(guard->message, origin));
    } else if (const auto* allocate = each.as<step::Allocate>()) {
      print_allocation(allocate->buffer);
    } else if (const auto* result = each.as<step::Return>()) {
      print_return(*result);
    } else {
      print_control_flow(each);
    }
  }

  const EntryPoint& entry_;
  const Program& program_;
  RoutineTable& table_;
  HostFunctions& code_;
  std::set<BufferId> allocated_;
  std::vector<StepDescription> descriptions_;
};

}  // namespace

std::vector<StepDescription> print_host_functions(const EntryPoint& entry, RoutineTable& table,
                                                  SourceText& out) {
  HostFunctions code;
  HostPrinter printer(entry, table, code);
  std::vector<StepDescription> steps;
  code.define("output_sizes", "i64*", "sizes", [&] { printer.print_output_sizes(); });
  code.define("run", "const rt::Routine*", "routines", [&] { steps = printer.print_run(); });
  code.write_to(out);
  return steps;
}

}  // namespace ingot::codegen
