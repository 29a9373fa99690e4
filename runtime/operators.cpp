// Custom operators: the host's functions, called in the middle of a program.
#include <cstring>

#include "runtime/objects.h"
#include "runtime/tensors.h"

namespace ingot::rt {
namespace {

IngotTensor describe(const Model& model, const OperatorTensor& tensor, bool is_on_host) {
  const Leaf leaf{
      .name = "", .type = tensor.type, .rank = tensor.rank, .is_mutated = false, .is_scalar = is_on_host};
  IngotTensor description = describe_leaf(model, leaf, tensor.sizes);
  description.data = const_cast<void*>(tensor.data);
  return description;
}

const IngotOperator* find_operator(const IngotOperator* operators, size_t count, const char* name) {
  for (size_t index = 0; operators != nullptr && index < count; ++index) {
    const IngotOperator& candidate = operators[index];
    if (candidate.name != nullptr && candidate.run != nullptr && strcmp(candidate.name, name) == 0)
      return &candidate;
  }
  return nullptr;
}

}  // namespace

bool bind_operators(Model& model, Report& report) {
  model.operators = allocate_zeroed<IngotOperator>(ingot_program.operator_count);
  if (model.operators == nullptr) return report.fail(INGOT_OUT_OF_MEMORY, "there is no memory for a model");
  for (int index = 0; index < ingot_program.operator_count; ++index) {
    const char* name = ingot_program.operators[index];
    const IngotOperator* found = find_operator(model.options.operators, model.options.operator_count, name);
    if (found == nullptr)
      return report.fail(INGOT_REFUSED, "the model needs a function for the custom operator %s", name);
    model.operators[index] = {name, found->run, found->user};
  }
  return true;
}

bool call_operator(Call* call, const OperatorCall& site) {
  Context& context = *static_cast<Context*>(call);
  const Model& model = *context.model;
  if (model.device->submit != nullptr && !model.device->submit(context)) return false;
  auto* arguments =
      static_cast<IngotArgument*>(__builtin_alloca(site.argument_count * sizeof(IngotArgument)));
  auto* outputs = static_cast<IngotTensor*>(__builtin_alloca(site.output_count * sizeof(IngotTensor)));
  for (int index = 0; index < site.argument_count; ++index) {
    const OperatorArgument& given = site.arguments[index];
    arguments[index] = {given.name, given.kind, given.item_count,
                        describe(model, given.value, given.kind != INGOT_ARGUMENT_TENSOR)};
  }
  for (int index = 0; index < site.output_count; ++index)
    outputs[index] = describe(model, site.outputs[index], false);
  char message[1024] = "";
  const IngotOperatorCall request{sizeof request,    arguments, outputs,        site.argument_count,
                                  site.output_count, message,   sizeof message, context.stream};
  const IngotOperator& bound = *find_operator(model.operators, ingot_program.operator_count, site.name);
  if (bound.run(bound.user, &request) == INGOT_OK) return true;
  message[sizeof message - 1] = '\0';
  return context.report.fail(INGOT_REFUSED, "%s failed: %s", site.name, message);
}

}  // namespace ingot::rt
