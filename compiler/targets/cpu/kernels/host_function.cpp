// A custom operator: the runtime calls the host's function on the tensors where they lie.
#include "compiler/ops/composites/host_call.h"
#include "compiler/targets/cpu/call_source.h"

namespace ingot::codegen::cpu {
namespace {

// An rt::OperatorTensor.
std::string tensor_text(CallSource& source, const Operand& tensor) {
  return designated(
      {{"type", runtime_type(source.type_of(tensor))},
       {"rank", std::to_string(tensor.sizes.size())},
       {"data", source.address(tensor)},
       {"sizes", tensor.sizes.empty() ? "nullptr" : "(const i64[])" + source.array(tensor.sizes)}});
}

std::string array_text(std::string_view type, const std::vector<std::string>& items) {
  return items.empty() ? "nullptr" : fmt::format("(const {}[]){{{}}}", type, listed(items));
}

class HostFunction final : public LibraryKernel {
 public:
  HostFunction() : LibraryKernel("the host's function", HostCall::kind) {}

  Lowered lower(const Application& application, const Selection& /*selection*/) const override {
    return call_unchanged(application);
  }

  void emit(CallSource& source) const override {
    const auto& operation = source.call().operation<HostCall>();
    size_t next_operand = 0;
    std::vector<std::string> arguments, outputs;
    for (const auto& [name, kind, item_count] : operation.arguments()) {
      Fields fields{{"name", string_literal(name)},
                    {"kind", std::to_string(static_cast<int>(kind))},
                    {"item_count", std::to_string(item_count)}};
      if (kind != HostCall::Kind::none && kind != HostCall::Kind::list)
        fields.emplace_back("value", tensor_text(source, source.operand(next_operand++)));
      arguments.push_back(designated(fields));
    }
    for (const Operand& result : source.call().results) outputs.push_back(tensor_text(source, result));
    source.invoke("runtime/program.h", "rt::call_operator",
                  {{"name", string_literal(operation.function())},
                   {"arguments", array_text("rt::OperatorArgument", arguments)},
                   {"argument_count", std::to_string(arguments.size())},
                   {"outputs", array_text("rt::OperatorTensor", outputs)},
                   {"output_count", std::to_string(outputs.size())}});
  }
};

}  // namespace

const Implementation& host_function() { return instance_of<HostFunction>(); }

}  // namespace ingot::codegen::cpu
