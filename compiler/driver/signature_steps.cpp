// What the signature says of each step: what fused into it, what it waits for, and the memory that it holds.
#include <algorithm>
#include <nlohmann/json.hpp>

#include "compiler/driver/library.h"
#include "compiler/schedule/memory.h"

namespace ingot {
namespace {

using Json = nlohmann::ordered_json;

// That of the line which the step's time goes to.
std::string module_of(const Step& step) {
  const auto sourced =
      std::ranges::find_if(step.origins, [](const auto& each) { return !each->source.empty(); });
  return sourced == step.origins.end() ? "" : (*sourced)->module;
}

Json operations_json(const Step& step) {
  Json operations = Json::array();
  std::set<const Origin*> seen;
  for (const auto& origin : step.fused) {
    if (origin && !origin->operation.empty() && seen.insert(origin.get()).second)
      operations.push_back({origin->operation, origin->module});
  }
  return operations;
}

Json formula_json(Expr bytes) {
  const auto fixed = bytes.as_int();
  return fixed ? Json(*fixed) : Json(to_string(bytes));
}

void add_steps(const Program& program, const std::vector<codegen::StepDescription>& descriptions,
               Json& steps) {
  const std::vector<WorkspaceChange> changes = workspace_changes(program);
  const size_t first = steps.size();
  std::map<BufferId, size_t> last_writers;
  for_each_step(program.body, [&](const Step& step) {
    if (step.as<step::Launch>() == nullptr && step.as<step::LibraryCall>() == nullptr) return;
    const size_t number = steps.size();
    std::set<size_t> after;
    for (const BufferId id : buffers_of(step)) {
      if (const auto writer = last_writers.find(id); writer != last_writers.end())
        after.insert(writer->second);
    }
    for (const BufferId id : written_buffers_of(step)) last_writers[id] = number;
    steps.push_back({{"name", descriptions.at(number).name},
                     {"source", descriptions.at(number).source},
                     {"module", module_of(step)},
                     {"operations", operations_json(step)},
                     {"after", after},
                     {"takes_bytes", formula_json(changes[number - first].taken)},
                     {"frees_bytes", formula_json(changes[number - first].freed)}});
  });
}

}  // namespace

Json steps_json(const ScheduledEntry& entry) {
  Json steps = Json::array();
  add_steps(entry.program, entry.steps, steps);
  for (const auto* others : {&entry.alternatives, &entry.batched}) {
    for (const ScheduledEntry& other : *others) add_steps(other.program, entry.steps, steps);
  }
  return steps;
}

}  // namespace ingot
