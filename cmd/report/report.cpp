#include "cmd/report/report.h"

#include <fmt/format.h>

#include <filesystem>
#include <nlohmann/json.hpp>

#include "cmd/formula.h"
#include "cmd/paths.h"
#include "cmd/report/roofs.h"
#include "compiler/toolchain/embedded.h"

namespace ingot::cmd {
namespace {

using Json = nlohmann::ordered_json;

Sizes sizes_of_call(const Caller& caller) {
  Sizes sizes;
  for (size_t index = 0; index < caller.inputs().size(); ++index) {
    const Leaf& leaf = caller.entry().inputs[index];
    const DenseTensor& tensor = caller.inputs()[index];
    if (leaf.kind == "int") sizes[leaf.name] = static_cast<int64_t>(element_at(tensor, 0));
    for (size_t axis = 0; axis < leaf.shape.size(); ++axis) {
      sizes[fmt::format("{}.{}", leaf.name, axis)] = tensor.sizes.at(axis);
      if (std::ranges::count(caller.entry().dimensions, leaf.shape[axis], &Dimension::name) != 0)
        sizes[leaf.shape[axis]] = tensor.sizes[axis];
    }
  }
  return sizes;
}

// Those that ran. The workspace is null from the first formula on that has no value.
Json steps_json(const Caller& caller, const Profile& profile) {
  const Sizes sizes = sizes_of_call(caller);
  std::optional<double> workspace = 0;
  const auto change_workspace = [&](const std::string& formula, double sign) {
    const auto bytes = evaluate(formula, sizes);
    workspace =
        workspace && bytes ? std::optional(*workspace + sign * static_cast<double>(*bytes)) : std::nullopt;
  };
  Json steps = Json::array();
  for (size_t number = 0; number < caller.entry().steps.size(); ++number) {
    const StepInfo& step = caller.entry().steps[number];
    const Profile::Total total = profile.per_call(number);
    change_workspace(step.takes_bytes, 1);
    if (total.runs > 0) {
      steps.push_back({{"number", number},
                       {"kernel", step.name},
                       {"source", step.source},
                       {"module", step.module},
                       {"operations", step.operations},
                       {"after", step.after},
                       {"runs", total.runs},
                       {"nanoseconds", total.nanoseconds},
                       {"flops", total.flops},
                       {"bytes", total.bytes},
                       {"workspace", workspace ? Json(*workspace) : Json()}});
    }
    change_workspace(step.frees_bytes, -1);
  }
  return steps;
}

Json roofs_json(const Roofs& roofs) {
  const auto listed = [](const std::vector<Roof>& all) {
    Json list = Json::array();
    for (const auto& [name, rate] : all) list.push_back({{"name", name}, {"rate", rate}});
    return list;
  };
  return {{"flops", listed(roofs.flops)}, {"bytes", listed(roofs.bytes)}, {"method", roofs.method}};
}

// Without a "<", no text can end the element that holds it.
std::string script_text(const Json& json) {
  std::string text;
  for (const char letter : json.dump(-1, ' ', /*ensure_ascii=*/true, Json::error_handler_t::replace))
    text += letter == '<' ? "\\u003c" : std::string_view(&letter, 1);
  return text;
}

std::string_view part(std::string_view name) {
  return toolchain::embedded_file(fmt::format("cmd/report/page/{}", name)).content;
}

}  // namespace

std::string report_page(const std::vector<std::string>& model_paths, const Caller& caller,
                        const std::vector<std::pair<const char*, double>>& latency_microseconds,
                        const Profile& profile) {
  std::vector<std::string> files, inputs;
  for (const std::string& path : model_paths)
    files.push_back(std::filesystem::path(split_named_path(path).path).filename());
  for (const DenseTensor& input : caller.inputs())
    inputs.push_back(caller.entry().inputs[inputs.size()].name + ": " + type_and_shape(input));
  Json latency;
  for (const auto& [name, value] : latency_microseconds) latency[name] = 1e3 * value;
  const Json data{
      {"files", files},
      {"entry", caller.entry().name},
      {"target", caller.target()},
      {"threads", caller.is_on_gpu() ? Json() : Json(caller.threads())},
      {"inputs", inputs},
      {"latency", latency},
      {"roofs", roofs_json(caller.is_on_gpu() ? nominal_gpu_roofs()
                                              : measure_cpu_roofs(caller.target(), caller.threads()))},
      {"steps", steps_json(caller, profile)}};
  return fmt::format(fmt::runtime(part("page.html")), fmt::arg("style", part("style.css")),
                     fmt::arg("data", script_text(data)),
                     fmt::arg("script", fmt::format("{}{}{}{}{}", part("common.js"), part("graph.js"),
                                                    part("tables.js"), part("charts.js"), part("main.js"))));
}

}  // namespace ingot::cmd
