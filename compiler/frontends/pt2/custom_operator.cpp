// A custom operator as a call of the host's function.
#include <algorithm>

#include "compiler/frontends/pt2/interpreter.h"
#include "compiler/frontends/pt2/origin.h"
#include "compiler/graph/compose.h"
#include "compiler/ops/composites/host_call.h"
#include "compiler/support/error.h"

namespace ingot::pt2 {
namespace {

using Kind = HostCall::Kind;

// As Python has it.
Expr widened(Expr number) {
  if (number.dtype() == DType::boolean) return number;
  return cast(number, is_float(number.dtype()) ? DType::f64 : DType::i64);
}

struct Call {
  std::vector<HostCall::Argument> arguments;
  std::vector<NodeId> operands;
  Exprs numbers;
};

void add_argument(Call& call, const std::string& name, const Argument& argument,
                  const Interpreter& interpreter) {
  if (const auto* list = argument.as<Arguments>()) {
    call.arguments.push_back({name, Kind::list, static_cast<int>(list->size())});
    for (const Argument& item : *list) add_argument(call, name, item, interpreter);
    return;
  }
  if (const auto* text = argument.as<std::string>())
    return call.arguments.push_back({.name = name, .kind = Kind::text, .text = *text});
  const Slot slot = interpreter.slot_of(argument);
  Kind kind = Kind::none;
  if (const auto* alias = std::get_if<Alias>(&slot)) {
    if (const TensorMeta* meta = interpreter.graph().meta_of(argument)) meta->real_dtype();
    kind = Kind::tensor;
    call.operands.push_back(alias->read().id());
  } else if (const auto* number = std::get_if<Expr>(&slot)) {
    kind = Kind::number;
    call.numbers.push_back(widened(*number));
  } else if (argument.as<std::monostate>() == nullptr) {
    throw UserError("argument '{}' is not a tensor, a number, a string, None or a list of them", name);
  }
  call.arguments.push_back({name, kind});
}

TensorType type_of(const TensorMeta& meta, const Interpreter& interpreter) {
  TensorType type{{}, meta.real_dtype()};
  for (const Recorded& size : meta.sizes) type.shape.push_back(interpreter.symbols().evaluate(size));
  if (std::ranges::any_of(type.shape, &Expr::is_null)) {
    throw UserError("the sizes of a custom operator's results must not depend on data");
  }
  return type;
}

std::vector<const TensorMeta*> results_of(const ExportedNode& node, const Interpreter& interpreter) {
  std::vector<const TensorMeta*> results;
  for (const Argument* output : leaves_of(node.outputs))
    results.push_back(interpreter.graph().meta_of(*output));
  if (results.empty() || std::ranges::count(results, nullptr) > 0) {
    throw UserError(
        "a custom operator must return tensors and nothing else, and must not mutate its arguments");
  }
  return results;
}

}  // namespace

Slots call_custom_operator(const CustomOperator& custom, const ExportedNode& node,
                           const Interpreter& interpreter) {
  Call call;
  for (size_t i = 0; i < node.inputs.size(); ++i) {
    add_argument(call, printable(node.input_names.at(i)), node.inputs[i], interpreter);
  }
  const std::vector<const TensorMeta*> metas = results_of(node, interpreter);
  const TensorType first = type_of(*metas[0], interpreter);
  prim::Composite composite{std::make_shared<HostCall>(custom.name, std::move(call.arguments)),
                            std::move(call.operands), std::move(call.numbers)};
  for (size_t i = 1; i < metas.size(); ++i)
    composite.further_results.push_back(type_of(*metas[i], interpreter));
  Slots slots;
  for (const Tensor result : interpreter.builder().composite(std::move(composite), first.shape, first.dtype))
    slots.emplace_back(Alias(result, metas[slots.size()]));
  return slots;
}

}  // namespace ingot::pt2
