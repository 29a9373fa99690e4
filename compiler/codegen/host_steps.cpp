// Prints a program's steps as the host's functions.
#include <algorithm>

#include "compiler/codegen/wrapper.h"
#include "compiler/support/error.h"

namespace ingot::codegen {
namespace {

using fmt::format;
using Kind = Buffer::Kind;

class HostPrinter {
 public:
  HostPrinter(const EntryPoint& entry, Backend& backend, SourceText& out)
      : entry_(entry),
        program_(*entry.program),
        backend_(backend),
        out_(out),
        printer_(out, {.on_overflow = "return overflowed(call);"}) {}

  void print_output_sizes() {
    printer_.open("bool output_sizes(rt::Call* call, i64* sizes)");
    print_entry();
    size_t position = 0;
    for (const GraphOutput& output : entry_.graph->outputs) {
      for (const Expr size : shape_of(output, *entry_.graph)) {
        out_.line("sizes[{}] = {};", position++,
                  is_known_on_entry(program_, size) ? printer_.scalar(size) : "-1");
      }
    }
    out_.line("return true;");
    printer_.close("}\n");
  }

  std::vector<StepDescription> print_run() {
    printer_.open("bool run(rt::Call* call, const rt::Routine* routines)");
    print_entry();
    declare_variables(program_.body);
    print_arena();
    print(program_.body);
    out_.line("return true;");
    printer_.close("}\n");
    return std::move(descriptions_);
  }

 private:
  void declare(Expr symbol) {
    const auto [known, is_new] =
        variables_.try_emplace(symbol, format("s{}_{}", variables_.size(), identifier(symbol.name())));
    if (!is_new) return;
    out_.line("{} {}{{}};", register_type(symbol.dtype()), known->second);
    printer_.name(symbol, known->second);
  }

  // Branches set them for the steps that follow, so they are declared outside.
  void declare_variables(const Steps& steps) {
    std::vector<BufferId> allocated;
    for_each_step(steps, [&](const Step& each) {
      if (const auto* read = each.as<step::Read>()) declare(read->symbol);
      if (const auto* bind = each.as<prim::Bind>()) declare(bind->symbol);
      const auto* allocate = each.as<step::Allocate>();
      if (allocate != nullptr && std::ranges::find(allocated, allocate->buffer) == allocated.end()) {
        // Finding registers for thousands of these would take time quadratic in the program's length.
        out_.line("void* volatile buffer_{} = nullptr;", allocated.emplace_back(allocate->buffer));
      }
    });
  }

  void refuse_if(const std::string& condition, const Message& message) {
    printer_.open(format("if ({})", condition));
    const std::vector<std::string> values = shown_values(message.values, printer_);
    if (!values.empty()) out_.line("const rt::Shown values[] = {{{}}};", listed(values));
    out_.line("return rt::refuse(call, {}, {}, {});", string_literal(message.text),
              values.empty() ? "nullptr" : "values", values.size());
    printer_.close();
  }

  // The comparisons are printed directly, since the simplifier takes a symbol's range for granted.
  void bind(Expr symbol, const std::string& value, const Origin* origin,
            int64_t known_lowest = Interval::lowest) {
    const std::string& variable = variables_.at(symbol);
    out_.line("{} = {};", variable, value);
    if (symbol.dtype() != DType::index) return;
    const auto check = [&](char sign, std::string_view words, int64_t bound) {
      const Message why{format("{} is {{}} but must be at {} {}", symbol.name(), words, bound), {symbol}};
      refuse_if(format("{} {} {}", variable, sign, literal_text(bound)), with_source(why, origin));
    };
    if (symbol.range().low > known_lowest) check('<', "least", symbol.range().low);
    if (symbol.range().high < Interval::highest) check('>', "most", symbol.range().high);
  }

  void print_entry() {
    variables_.clear();
    const auto& inputs = entry_.graph->inputs;
    for (size_t i = 0; i < inputs.size(); ++i) {
      for (size_t axis = 0; axis < inputs[i].sizes.size(); ++axis) {
        declare(inputs[i].sizes[axis]);
        bind(inputs[i].sizes[axis], format("call->inputs[{}].sizes[{}]", i, axis), nullptr, 0);
      }
    }
    declare_variables(program_.entry);
    print(program_.entry);
  }

  void print_arena() {
    if (program_.arena_slots.empty()) return;
    out_.line("i64 slots[{}]{{}};", program_.arena_slots.size() + 1);
    for (size_t slot = 0; slot < program_.arena_slots.size(); ++slot) {
      std::string bytes = "0L";
      for (const Expr size : program_.arena_slots[slot])
        bytes = format("max({}, {})", bytes, printer_.scalar(size + 127));
      out_.line("if (__builtin_add_overflow(slots[{}], {} & -128, &slots[{}])) return overflowed(call);",
                slot, bytes, slot + 1);
    }
    out_.line("char* const arena = rt::reserve(call, 0, slots[{}]);", program_.arena_slots.size());
    out_.line("if (!arena) return false;");
  }

  std::string address_of(BufferId id) const {
    const Buffer& buffer = program_.buffers[id];
    switch (buffer.kind) {
      case Kind::input: return format("call->inputs[{}].data", buffer.position);
      case Kind::weight: return format("call->weights + {}", entry_.places.at(id));
      case Kind::state: return format("call->state[{}]", entry_.places.at(id));
      default:
        return buffer.kind == Kind::workspace && buffer.block == 0 ? format("arena + slots[{}]", buffer.slot)
                                                                   : format("buffer_{}", id);
    }
  }

  void print_routine_call(const Step& step) {
    const Routine routine = routine_of(step, program_);
    std::vector<std::string> slots;
    for (const BufferId id : routine.pointers) slots.push_back(format("{{{}}}", address_of(id)));
    for (const Expr argument : routine.arguments) {
      const std::string_view type = is_float(argument.dtype()) ? "f64" : "i64";
      slots.push_back(
          format("{{.{} = {}({})}}", slot_member(argument.dtype()), type, printer_.scalar(argument)));
    }
    for (const std::string& text : routine.texts) slots.push_back(format("{{{}}}", string_literal(text)));
    const auto is_callers = [&](BufferId id) {
      return program_.buffers[id].kind == Kind::input || program_.buffers[id].kind == Kind::state;
    };
    if (std::ranges::any_of(written_buffers_of(step), is_callers)) out_.line("call->has_written = true;");

    const int place = backend_.add(routine);
    out_.open("");
    out_.line("const rt::Slot arguments[] = {{{}}};", slots.empty() ? "{}" : listed(slots));
    out_.line("if (!perform(call, routines[{}], arguments, {})) return false;  // {}", place,
              descriptions_.size(), routine.name);
    out_.close();
    const auto sourced =
        std::ranges::find_if(step.origins, [](const auto& origin) { return !origin->source.empty(); });
    descriptions_.push_back(
        {format("{}_{}", routine.name, place), sourced == step.origins.end() ? "" : (*sourced)->source});
  }

  void print_read(const step::Read& read, const Origin* origin) {
    const Buffer& buffer = program_.buffers[read.buffer];
    const std::string_view type = source_name_of(buffer.dtype);
    const bool is_on_host = buffer.kind == Kind::input && entry_.graph->inputs[buffer.position].is_scalar;
    std::string from =
        format("(const {}*)({}) + {}", type, address_of(read.buffer), printer_.scalar(read.offset));
    printer_.open("");
    if (!is_on_host) {
      out_.line("{} element;", type);
      out_.line("if (!fetch(call, &element, {}, sizeof element)) return false;", from);
      from = "&element";
    }
    bind(read.symbol, format("read({})", from), is_on_host ? nullptr : origin);
    printer_.close();
  }

  void print_allocation(BufferId id) {
    const Buffer& buffer = program_.buffers[id];
    if (buffer.kind == Kind::workspace) {
      const std::string bytes = printer_.scalar(buffer.count() * byte_size(buffer.dtype));
      return out_.line("if (!(buffer_{} = rt::reserve(call, {}, {}))) return false;", id, buffer.block,
                       bytes);
    }
    const std::vector<std::string> sizes = printer_.scalars(buffer.shape);
    if (!sizes.empty()) out_.line("const i64 sizes_{}[] = {{{}}};", id, listed(sizes));
    out_.line("if (!(buffer_{} = rt::output(call, {}, {}))) return false;", id, buffer.position,
              sizes.empty() ? "nullptr" : format("sizes_{}", id));
  }

  void print_return(const step::Return& result) {
    const DType type = type_of(entry_.graph->outputs[result.position], *entry_.graph);
    const std::string value = printer_.scalar(cast(result.value, type));
    out_.line("void* const number_{0} = rt::output(call, {0}, nullptr);", result.position);
    out_.line("if (!number_{}) return false;", result.position);
    out_.line("write(({}*)number_{}, {});", source_name_of(type), result.position, value);
  }

  void print_control_flow(const Step& each) {
    if (const auto* branch = each.as<step::Branch>()) {
      printer_.open(format("if ({})", printer_.scalar(branch->condition)));
      print(branch->then_steps);
      printer_.close();
      printer_.open("else");
      print(branch->else_steps);
    } else {
      const auto& repeat = std::get<step::Repeat>(each.action);
      printer_.open("while (true)");
      out_.line("if (!rt::keep_going(call)) return false;");
      print(repeat.test);
      out_.line("if (!{}) break;", printer_.scalar(repeat.condition));
      print(repeat.body);
    }
    printer_.close();
  }

  void print(const Steps& steps) {
    for (const Step& each : steps) {
      const Origin* origin = each.origins.empty() ? nullptr : each.origins[0].get();
      if (each.as<step::Launch>() != nullptr || each.as<step::LibraryCall>() != nullptr) {
        print_routine_call(each);
      } else if (const auto* read = each.as<step::Read>()) {
        print_read(*read, origin);
      } else if (const auto* binding = each.as<prim::Bind>()) {
        bind(binding->symbol, printer_.scalar(binding->value), origin);
      } else if (const auto* guard = each.as<prim::Guard>()) {
        refuse_if("!" + printer_.scalar(guard->condition), with_source(guard->message, origin));
      } else if (const auto* allocate = each.as<step::Allocate>()) {
        print_allocation(allocate->buffer);
      } else if (const auto* result = each.as<step::Return>()) {
        print_return(*result);
      } else {
        print_control_flow(each);
      }
    }
  }

  const EntryPoint& entry_;
  const Program& program_;
  Backend& backend_;
  SourceText& out_;
  Printer printer_;
  std::map<Expr, std::string, ExprOrder> variables_;
  std::vector<StepDescription> descriptions_;
};

}  // namespace

std::vector<StepDescription> print_host_functions(const EntryPoint& entry, Backend& backend,
                                                  SourceText& out) {
  HostPrinter printer(entry, backend, out);
  printer.print_output_sizes();
  return printer.print_run();
}

}  // namespace ingot::codegen
