#include "compiler/codegen/routine.h"

#include <algorithm>

#include "compiler/expr/polynomial.h"

namespace ingot::codegen {
namespace {

std::string name_after(const Step& step) {
  constexpr size_t most_words = 3;
  std::vector<std::string> words;
  for (const auto& origin : step.origins) {
    const std::string word = identifier(origin->operation).substr(0, 40);
    if (!word.empty() && words.size() < most_words && std::ranges::find(words, word) == words.end())
      words.push_back(word);
  }
  return words.empty() ? "copy" : listed(words, "_");
}

bool is_known_to_host(Expr expr) { return !expr.has_axis() && !expr.has_load(); }

Expr with_parameters(Expr expr, Routine& routine);

// An offset into a concatenation has a term for each earlier part. The host adds those up.
Expr with_summed_parameters(Expr sum, Routine& routine) {
  std::map<Expr, std::vector<Monomial>, ExprOrder> coefficients;
  const Polynomial polynomial(sum);
  for (Monomial term : polynomial.terms()) {
    Exprs varying = term.factors;
    std::erase_if(varying, is_known_to_host);
    std::erase_if(term.factors, std::not_fn(is_known_to_host));
    coefficients[product(varying)].push_back(std::move(term));
  }
  Expr total = 0;
  for (const auto& [varying, terms] : coefficients) {
    const Expr coefficient = with_parameters(Polynomial(terms).to_expr(), routine);
    total = total + coefficient * with_parameters(varying, routine);
  }
  return total;
}

Expr with_parameters(Expr expr, Routine& routine) {
  constexpr size_t most_terms = 12;
  return rewrite(expr, [&](Expr part) {
    if (!is_known_to_host(part)) {
      const bool is_long = part.op() == Op::add && part.operands().size() > most_terms;
      return is_long ? with_summed_parameters(part, routine) : Expr();
    }
    const auto known =
        std::ranges::find_if(routine.arguments, [&](Expr argument) { return same(argument, part); });
    if (known != routine.arguments.end()) return routine.parameters[known - routine.arguments.begin()];
    routine.arguments.push_back(part);
    const std::string name = fmt::format("p{}", routine.parameters.size());
    return routine.parameters.emplace_back(symbol(name, part.dtype(), part.range(), at_example(part)));
  });
}

}  // namespace

Routine routine_of(const Step& step, const Program& program) {
  Routine routine;
  routine.name = name_after(step);
  routine.step = step;
  transform_expressions(routine.step, [&](Expr expr) {
    // A constant factor stays visible: it tells that a loop has no tail.
    if (expr.dtype() != DType::index || expr.op() != Op::mul || !expr.operand(0).is_constant()) {
      return with_parameters(expr, routine);
    }
    return expr.operand(0) * with_parameters(product(expr.operands().subspan(1)), routine);
  });
  for (const BufferId id : buffers_of(step)) {
    Buffer& buffer = routine.buffers[id] = program.buffers[id];
    if (buffer.kind == Buffer::Kind::row) buffer.shape = {with_parameters(buffer.count(), routine)};
    if (buffer.kind != Buffer::Kind::row && buffer.kind != Buffer::Kind::block)
      routine.pointers.push_back(id);
  }
  if (const Kernel* kernel = kernel_of(step)) {
    for (const Statement* check : statements_of(*kernel, Statement::Kind::check))
      routine.texts.push_back(check->message.text);
  }
  return routine;
}

std::string runtime_type(DType type) {
  return fmt::format("DType::{}", type == DType::boolean ? "boolean" : source_name_of(type));
}

std::string_view slot_member(DType type) { return is_float(type) ? "real" : "integer"; }

void unpack_arguments(const Routine& routine, Printer& printer) {
  const std::vector<BufferId> written = written_buffers_of(routine.step);
  printer.dialect().spell_constant = routine.spell_constant;
  size_t slot = 0;
  for (const BufferId id : routine.pointers) {
    const std::string_view qualifier = std::ranges::find(written, id) == written.end() ? "const " : "";
    printer.out().line("auto* const b{0} = ({1}{2}*)arguments[{0}].pointer;", slot, qualifier,
                       source_name_of(routine.buffers.at(id).dtype));
    printer.name_buffer(id, fmt::format("b{}", slot++));
  }
  for (const Expr parameter : routine.parameters) {
    printer.out().line("const {} {} = arguments[{}].{};", register_type(parameter.dtype()), parameter.name(),
                       slot++, slot_member(parameter.dtype()));
    printer.name(parameter, parameter.name());
  }
}

std::vector<std::string> shown_values(const Exprs& values, Printer& printer) {
  std::vector<std::string> shown;
  for (const Expr value : values) {
    shown.push_back(fmt::format("{}({})", is_float(value.dtype()) ? "f64" : "i64", printer.scalar(value)));
  }
  return shown;
}

void finish_routine(const Routine& routine, Printer& printer) {
  const Work work = work_of(routine);
  printer.open("if (call->is_profiled)");
  printer.out().line("rt::mark(call, step, {});", listed(printer.scalars(Exprs{work.flops, work.bytes})));
  printer.close();
  printer.out().line("return true;");
}

}  // namespace ingot::codegen
