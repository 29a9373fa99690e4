#include "compiler/codegen/host_functions.h"

namespace ingot::codegen {
namespace {

using fmt::format;

constexpr size_t function_bytes = 8 << 10;  // Of source.
constexpr size_t most_stack_words = 1024;   // A larger frame is on the heap.
constexpr size_t most_recent_sums = 4;

size_t term_count(Expr value) {
  return value.op() == Op::add && value.dtype() == DType::index ? value.operands().size() : 1;
}

bool is_long_sum(Expr value) { return term_count(value) > 8; }

}  // namespace

Printer& HostFunctions::printer(std::span<const Expr> exprs) {
  Exprs named;
  for (const Expr root : exprs) {
    rewrite(root, [&](Expr part) {
      if (part.op() != Op::symbol && !is_long_sum(part)) return Expr();
      return named.emplace_back(part);
    });
  }
  for (const Expr part : named) {
    if (is_long_sum(part) && !sums_.contains(part)) compute_sum(part);
    open_.back().printer.name(part, (is_long_sum(part) ? sums_ : variables_).at(part));
  }
  return open_.back().printer;
}

// Each part of a concatenation starts at the sum of all earlier sizes, which is one term more than the last.
void HostFunctions::compute_sum(Expr sum) {
  const std::string total = add_member("i64", format("sum_{}", members_.size()));
  Expr rest = sum;
  std::string start = "0";
  for (const Expr earlier : recent_sums_) {
    if (!sums_.contains(earlier) || term_count(sum - earlier) >= term_count(rest)) continue;
    rest = sum - earlier;
    start = sums_.at(earlier);
  }
  out().line("{} = {};", total, start);
  each(term_count(rest), [&](size_t i) {
    const std::string term = scalar(term_count(rest) == 1 ? rest : rest.operand(i));
    out().line("if (__builtin_add_overflow({0}, {1}, &{0})) return overflowed(call);", total, term);
  });
  sums_[sum] = total;
  recent_sums_.push_front(sum);
  if (recent_sums_.size() > most_recent_sums) recent_sums_.pop_back();
}

std::string HostFunctions::add_member(std::string_view type, const std::string& name, size_t count) {
  members_.push_back(count == 0 ? format("{} {};", type, name) : format("{} {}[{}];", type, name, count));
  frame_words_ += std::max<size_t>(count, 1);
  return "frame." + name;
}

const std::string& HostFunctions::variable_of(Expr symbol) {
  std::string& variable = variables_[symbol];
  if (variable.empty()) {
    variable = add_member(register_type(symbol.dtype()),
                          format("s{}_{}", variables_.size() - 1, identifier(symbol.name())));
  }
  return variable;
}

void HostFunctions::open_part() {
  const std::string name = format("part_{}", part_count_++);
  open_.emplace_back().name = name;
  printer().open(format("bool {}(rt::Call* call, Frame& frame)", name));
}

std::string HostFunctions::close_part() {
  out().line("return true;");
  printer().close("}\n");
  parts_ += out().text();
  const std::string call = open_.back().name + "(call, frame)";
  open_.pop_back();
  return call;
}

void HostFunctions::define(std::string_view function, std::string_view type, const std::string& parameter,
                           const std::function<void()>& print_body) {
  add_member(type, parameter);
  sums_.clear();
  open_part();
  print_body();
  definitions_.push_back(
      {format("bool {}(rt::Call* call, {} {})", function, type, parameter), parameter, close_part()});
}

void HostFunctions::each(size_t count, const std::function<void(size_t)>& print_item) {
  const auto print_while_room = [&](size_t& i) {
    while (i < count && out().text().size() < function_bytes) print_item(i++);
  };
  size_t i = 0;
  print_while_room(i);
  while (i < count) {
    open_part();
    print_while_room(i);
    const std::string call = close_part();
    out().line("if (!{}) return false;", call);
  }
}

void HostFunctions::block(std::string_view header, const std::function<void()>& print_body) {
  const auto sums_outside = sums_;
  printer().open(header);
  print_body();
  printer().close();
  sums_ = sums_outside;
}

void HostFunctions::write_to(SourceText& out) const {
  out.open("struct Frame");
  for (const std::string& member : members_) out.add_line(member);
  out.close("};\n");
  out.add_line(parts_);
  for (const auto& [header, parameter, call] : definitions_) {
    out.open(header);
    if (frame_words_ <= most_stack_words) {
      out.line("Frame frame{{}};\n  frame.{0} = {0};\n  return {1};", parameter, call);
    } else {
      out.line("void* const memory = __builtin_calloc(1, sizeof(Frame));");
      out.line(
          "if (!memory) return rt::refuse(call, \"there is no memory for the call's sizes\", nullptr, 0);");
      out.line("Frame& frame = *(Frame*)memory;\n  frame.{0} = {0};", parameter);
      out.line("const bool is_done = {};\n  __builtin_free(memory);\n  return is_done;", call);
    }
    out.close("}\n");
  }
}

}  // namespace ingot::codegen
