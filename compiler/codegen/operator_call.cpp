#include "compiler/codegen/operator_call.h"

#include "compiler/ops/composites/host_call.h"

namespace ingot::codegen {
namespace {

using Kind = HostCall::Kind;

std::string array_text(std::string_view type, const std::vector<std::string>& items) {
  return items.empty() ? "nullptr" : fmt::format("(const {}[]){{{}}}", type, listed(items));
}

// An rt::OperatorTensor.
std::string tensor_text(DType type, const std::string& data, const std::vector<std::string>& sizes) {
  return designated({{"type", runtime_type(type)},
                     {"rank", std::to_string(sizes.size())},
                     {"data", data},
                     {"sizes", array_text("i64", sizes)}});
}

}  // namespace

Fields operator_call_fields(const Routine& routine, Printer& host) {
  const auto& call = std::get<step::LibraryCall>(routine.step.action);
  const auto& operation = call.operation<HostCall>();
  const auto describe = [&](const Operand& tensor) {
    return tensor_text(routine.buffers.at(tensor.buffer).dtype, host.address(tensor.buffer, tensor.offset),
                       host.scalars(tensor.sizes));
  };
  auto operand = call.operands.begin();
  auto number = call.composite.scalars.begin();
  std::vector<std::string> arguments;
  for (const auto& [name, kind, item_count, text] : operation.arguments()) {
    std::string value = "{}";
    if (kind == Kind::tensor) value = describe(*operand++);
    if (kind == Kind::text)
      value = tensor_text(DType::u8, string_literal(text), {std::to_string(text.size())});
    if (kind == Kind::number) {
      const Expr scalar = *number++;
      value =
          tensor_text(scalar.dtype(), array_text(register_type(scalar.dtype()), {host.scalar(scalar)}), {});
    }
    arguments.push_back(designated({{"name", string_literal(name)},
                                    {"kind", std::to_string(static_cast<int>(kind))},
                                    {"item_count", std::to_string(item_count)},
                                    {"value", value}}));
  }
  std::vector<std::string> outputs;
  for (const Operand& result : call.results) outputs.push_back(describe(result));
  return {{"name", string_literal(operation.function())},
          {"arguments", array_text("rt::OperatorArgument", arguments)},
          {"argument_count", std::to_string(arguments.size())},
          {"outputs", array_text("rt::OperatorTensor", outputs)},
          {"output_count", std::to_string(outputs.size())}};
}

}  // namespace ingot::codegen
