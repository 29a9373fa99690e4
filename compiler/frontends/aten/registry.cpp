// Looks operators up, and derives the in-place, `_copy` and `out` forms from the plain ones.
#include "compiler/frontends/aten/registry.h"

#include <algorithm>
#include <array>

#include "compiler/frontends/aten/schema.h"
#include "compiler/support/error.h"

namespace ingot::aten {
namespace {

// Forms whose plain operator is not found by dropping the underscore or the "out".
constexpr auto irregular_forms = std::to_array<std::pair<std::string_view, std::string_view>>({
    {"pow_.Scalar", "pow.Tensor_Scalar"},
    {"pow_.Tensor", "pow.Tensor_Tensor"},
    {"float_power_.Scalar", "float_power.Tensor_Scalar"},
    {"float_power_.Tensor", "float_power.Tensor_Tensor"},
    {"floor_divide_.Tensor", "floor_divide.default"},
    {"ldexp_.default", "ldexp.Tensor"},
    {"transpose_.default", "transpose.int"},
    {"arange.start_out", "arange.start_step"},
    {"max.out", "maximum.default"},
    {"min.out", "minimum.default"},
    {"div.out_mode", "div.Tensor_mode"},
    {"sum.IntList_out", "sum.dim_IntList"},
    {"mean.out", "mean.dim"},
    {"where.self_out", "where.self"},
});

std::string plain_name(std::string_view name, std::string regular) {
  for (const auto& [form, plain] : irregular_forms) {
    if (form == name) return std::string(plain);
  }
  return regular;
}

// Unless it is told a `dtype`, an operator that takes one computes in the type of its `out`.
Function in_type_of_out(const Operator& plain) {
  return [plain](const Call& call) {
    std::map<std::string, Value, std::less<>> arguments;
    for (const Parameter& parameter : plain.parameters) arguments[parameter.name] = call[parameter.name];
    if (!call.has("dtype")) arguments["dtype"] = call.tensor("out").dtype();
    return plain.function(Call(call.builder(), std::move(arguments)));
  };
}

}  // namespace

void Registry::add(std::string_view schema, Function function) {
  if (!entries_.try_emplace(schema_name(schema), Entry{std::string(schema), std::move(function)}).second) {
    throw InternalError(fmt::format("operator {} is registered twice", schema_name(schema)));
  }
}

void Registry::add(std::initializer_list<std::string_view> schemas, const Function& function) {
  for (const std::string_view schema : schemas) add(schema, function);
}

std::optional<Operator> Registry::find(std::string_view name) const {
  if (auto found = find_registered(name)) return found;
  const size_t dot = name.rfind('.');
  if (dot == std::string_view::npos) return std::nullopt;
  const std::string_view base = name.substr(0, dot);
  const std::string_view overload = name.substr(dot + 1);
  std::optional<Operator> derived = derive_in_place(base, overload);
  if (!derived) derived = derive_copy(base, overload);
  if (!derived) derived = derive_out(base, overload);
  if (derived) derived->name = name;
  return derived;
}

std::vector<std::string> Registry::names() const {
  std::vector<std::string> names;
  names.reserve(entries_.size());
  for (const auto& entry : entries_) names.push_back(entry.first);
  return names;
}

std::optional<Operator> Registry::find_registered(std::string_view name) const {
  const auto found = entries_.find(name);
  if (found == entries_.end()) return std::nullopt;
  return Operator{found->first, schema_parameters(found->second.schema), found->second.function};
}

std::optional<Operator> Registry::derive_in_place(std::string_view base, std::string_view overload) const {
  if (!base.ends_with('_')) return std::nullopt;
  const std::string regular = base.starts_with("__i")
                                  ? fmt::format("__{}.{}", base.substr(3), overload)
                                  : fmt::format("{}.{}", base.substr(0, base.size() - 1), overload);
  auto plain = find_registered(plain_name(fmt::format("{}.{}", base, overload), regular));
  if (!plain || plain->parameters.empty()) return std::nullopt;
  // An in-place view such as `unsqueeze_` writes no element, and the graph goes on from its result.
  plain->parameters[0].is_written = !plain->parameters[0].is_aliased;
  return plain;
}

std::optional<Operator> Registry::derive_copy(std::string_view base, std::string_view overload) const {
  constexpr std::string_view suffix = "_copy";
  if (!base.ends_with(suffix)) return std::nullopt;
  base.remove_suffix(suffix.size());
  auto view = find_registered(fmt::format("{}.{}", base, overload));
  if (!view || view->parameters.empty() || !view->parameters[0].is_aliased) return std::nullopt;
  view->parameters[0].is_aliased = false;
  return view;
}

std::optional<Operator> Registry::derive_out(std::string_view base, std::string_view overload) const {
  constexpr std::string_view suffix = "_out";
  const std::string_view stem =
      overload.ends_with(suffix) ? overload.substr(0, overload.size() - suffix.size()) : "default";
  if (overload.find("out") == std::string_view::npos) return std::nullopt;
  auto plain =
      find_registered(plain_name(fmt::format("{}.{}", base, overload), fmt::format("{}.{}", base, stem)));
  if (!plain && overload == "out") plain = find_registered(fmt::format("{}.Tensor", base));
  if (!plain) return std::nullopt;
  if (std::ranges::count(plain->parameters, "dtype", &Parameter::name) > 0)
    plain->function = in_type_of_out(*plain);
  plain->parameters.push_back({.name = "out", .default_value = std::nullopt, .is_written = true});
  return plain;
}

}  // namespace ingot::aten
