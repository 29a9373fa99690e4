// The program as text, for --emit-source and for tests. Buffer n is written tn, as loads print it.
#include <fmt/format.h>

#include <array>
#include <set>

#include "compiler/schedule/implementation.h"
#include "compiler/support/text.h"

namespace ingot {
namespace {

using fmt::format;

std::string listed(const Exprs& list) {
  std::vector<std::string> texts;
  for (const Expr each : list) texts.push_back(to_string(each));
  return format("{}", fmt::join(texts, ", "));
}

std::string described(const Buffer& buffer) {
  constexpr std::array kinds{"input", "output", "weight", "state", "workspace", "row", "block"};
  std::string place;
  if (buffer.kind == Buffer::Kind::input || buffer.kind == Buffer::Kind::output)
    place = format(" {}", buffer.position);
  if (buffer.kind == Buffer::Kind::workspace)
    place = buffer.block == 0 ? format(" in slot {}", buffer.slot) : format(" in block {}", buffer.block);
  return format("{}[{}], {}{}", name_of(buffer.dtype), listed(buffer.shape),
                kinds.at(static_cast<size_t>(buffer.kind)), place);
}

std::string described(const Operand& view) {
  return format("t{} from {}, sizes [{}], strides [{}]", view.buffer, to_string(view.offset),
                listed(view.sizes), listed(view.strides));
}

std::string described(const Statement& statement) {
  if (statement.kind == Statement::Kind::check) return "fail where " + to_string(statement.mask);
  return format("t{}[{}] {}= {}{}", statement.buffer,
                statement.kind == Statement::Kind::store ? to_string(statement.offset) : "",
                statement.combine ? name_of(*statement.combine) : "", to_string(statement.value),
                statement.mask.is_true() ? "" : " where " + to_string(statement.mask));
}

std::string loop_header(const std::vector<Loop>& loops) {
  std::vector<std::string> texts;
  for (const auto& [axis, extent] : loops) {
    if (!extent.is(1)) texts.push_back(format("{} < {}", to_string(axis), to_string(extent)));
  }
  return texts.empty() ? "once" : format("for {}", fmt::join(texts, ", "));
}

class ProgramPrinter {
 public:
  std::string run(const Program& program) {
    std::set<BufferId> used;
    for_each_step(program.body, [&](const Step& each) {
      for (const BufferId id : buffers_of(each)) used.insert(id);
    });
    for (const BufferId id : used) line(format("t{}: {}", id, described(program.buffers[id])));
    section("entry", program.entry);
    section("body", program.body);
    return std::move(text_);
  }

 private:
  void line(const std::string& text) { text_ += format("{:{}}{}\n", "", 2 * depth_, without_controls(text)); }

  void indented(const std::string& header, const std::function<void()>& print_inside) {
    line(header + ":");
    ++depth_;
    print_inside();
    --depth_;
  }

  void section(const std::string& header, const Steps& steps) {
    indented(header, [&] {
      for (const Step& each : steps) {
        if (each.link) line(format("link {} of {}", each.link->position + 1, each.link->count));
        std::visit([&](const auto& action) { print(action); }, each.action);
      }
    });
  }

  void print(std::string_view role, const Kernel& kernel) {
    constexpr std::array forms{"across", "along rows", "transposing"};
    const std::string header =
        format("{} {}{}, {}", role, forms.at(static_cast<size_t>(kernel.form)),
               kernel.is_serial ? ", serial" : "", loop_header({kernel.row, kernel.tile, kernel.column}));
    indented(header, [&] {
      for (const Stage& stage : kernel.stages) {
        indented(loop_header(stage.loops), [&] {
          for (const Statement& statement : stage.statements) line(described(statement));
        });
      }
    });
  }

  void print(const step::Launch& launch) { print("kernel", launch.kernel); }

  void print(const step::LibraryCall& call) {
    const prim::Composite& node = call.composite;
    indented(format("call {}<{}>({})", node.implementation->name(), node.operation->attributes(),
                    listed(node.scalars)),
             [&] {
               for (const Operand& operand : call.operands) line("operand " + described(operand));
               for (const Operand& result : call.results) line("result " + described(result));
               if (call.prologue) print("prologue", *call.prologue);
               if (call.epilogue) print("epilogue", *call.epilogue);
             });
  }

  void print(const step::Read& read) {
    line(format("{} = t{}[{}]", read.symbol.name(), read.buffer, to_string(read.offset)));
  }
  void print(const prim::Bind& bind) { line(format("{} = {}", bind.symbol.name(), to_string(bind.value))); }
  void print(const prim::Guard& guard) { line("guard " + to_string(guard.condition)); }
  void print(const step::Allocate& allocate) { line(format("allocate t{}", allocate.buffer)); }
  void print(const step::Return& result) {
    line(format("output {} = {}", result.position, to_string(result.value)));
  }

  void print(const step::Branch& branch) {
    section("if " + to_string(branch.condition), branch.then_steps);
    section("else", branch.else_steps);
  }

  void print(const step::Repeat& repeat) {
    section("before each " + repeat.turn.name(), repeat.test);
    section("while " + to_string(repeat.condition), repeat.body);
  }

  std::string text_;
  int depth_ = 0;
};

}  // namespace

std::string to_string(const Program& program) { return ProgramPrinter().run(program); }

}  // namespace ingot
