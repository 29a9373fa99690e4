#include "cmd/signature.h"

#include <nlohmann/json.hpp>

#include "cmd/tensors/tensors.h"
#include "compiler/frontends/pt2/limits.h"
#include "compiler/support/error.h"
#include "compiler/support/text.h"

namespace ingot::cmd {
namespace {

using Json = nlohmann::ordered_json;

template <class Read>
auto read_list(const Json& object, const char* key, Read read) {
  std::vector<decltype(read(object))> items;
  for (const Json& item : object.value(key, Json::array())) items.push_back(read(item));
  return items;
}

// The commands print these, and a library may come from anyone.
std::string read_text(const Json& value) { return without_controls(value.get_ref<const std::string&>()); }

int64_t read_integer(const Json& value) {
  if (!value.is_number_integer())
    throw UserError("the library's signature is damaged: an integer is expected");
  return value.get<int64_t>();
}

std::string read_formula(const Json& value) {
  if (value.is_null()) return "?";
  return value.is_string() ? read_text(value) : std::to_string(read_integer(value));
}

Leaf read_leaf(const Json& leaf) {
  const std::string dtype = leaf.at("dtype");
  const ElementType* known = find_type([&](const ElementType& row) { return row.name == dtype; });
  if (known == nullptr)
    throw UserError("the library uses the dtype {}, which this ingot does not know", dtype);
  return {read_text(leaf.at("name")),
          read_text(leaf.value("kind", Json("tensor"))),
          known->type,
          read_list(leaf, "shape", read_formula),
          read_list(leaf, "example_shape",
                    [](const Json& size) { return size.is_null() ? 1 : read_integer(size); }),
          leaf.value("mutated", false)};
}

Dimension read_dimension(const Json& dimension) {
  const auto optional = [&](const char* key) -> std::optional<int64_t> {
    if (!dimension.value(key, Json()).is_number()) return std::nullopt;
    return read_integer(dimension.at(key));
  };
  return {read_text(dimension.at("name")), optional("min"), optional("max"), optional("example")};
}

std::string read_optional_text(const Json& object, const char* key) {
  const Json value = object.value(key, Json());
  return value.is_null() ? "" : read_text(value);
}

Sourced read_guard(const Json& guard) {
  return {read_text(guard.at("rule")), read_optional_text(guard, "source")};
}

StepInfo read_step(const Json& step) {
  return {read_text(step.at("name")),
          read_optional_text(step, "source"),
          read_optional_text(step, "module"),
          read_list(step, "operations",
                    [](const Json& each) { return std::pair(read_text(each.at(0)), read_text(each.at(1))); }),
          read_list(step, "after", read_integer),
          read_formula(step.value("takes_bytes", Json())),
          read_formula(step.value("frees_bytes", Json()))};
}

std::optional<Build> read_build(const Json& build) {
  if (build.is_null()) return std::nullopt;
  const auto read_source = [](const Json& source) {
    return Build::Source{read_text(source.at("entry")), read_text(source.at("sha256")),
                         read_list(source, "data_sha256", read_text)};
  };
  std::vector<std::pair<std::string, std::string>> metadata;
  for (const auto& [key, value] : build.at("metadata").items())
    metadata.emplace_back(without_controls(key), read_text(value));
  return Build{read_text(build.at("id")),
               read_text(build.at("compiler_version")),
               read_text(build.at("compiler_id")),
               read_list(build, "options", read_text),
               read_list(build, "sources", read_source),
               metadata};
}

std::optional<std::string> read_row_dependence(const Json& entry) {
  if (entry.value("independent_rows", false)) return std::nullopt;
  return read_text(entry.value("row_dependence", Json("the library is older than the proof")));
}

std::optional<std::string> read_why_unbatched(const Json& entry) {
  if (entry.value("batches_states", false)) return std::nullopt;
  return read_text(entry.value("why_unbatched", Json("the library is older than batches")));
}

Alternative read_alternative(const Json& alternative) {
  return {read_list(alternative, "outputs", read_leaf), read_list(alternative, "guards", read_guard)};
}

Entry read_entry(const Json& entry) {
  return {read_text(entry.at("name")),
          read_list(entry, "inputs", read_leaf),
          read_list(entry, "outputs", read_leaf),
          read_list(entry, "dimensions", read_dimension),
          read_list(entry, "guards", read_guard),
          read_list(entry, "steps", read_step),
          read_integer(entry.at("kernel_count")),
          read_formula(entry.at("workspace")),
          read_row_dependence(entry),
          read_list(entry, "alternatives", read_alternative),
          read_why_unbatched(entry)};
}

}  // namespace

Signature parse_signature(std::string_view text) try {
  // Copying JSON recurses. Each level of a tree takes two.
  if (json_depth(text) > 4 * pt2::limits::tree_depth)
    throw UserError("the library's signature nests too deeply");
  const Json root = Json::parse(text);
  if (root.at("format") != 1) throw UserError("the library was made by a newer ingot");
  return {read_text(root.at("device")),
          read_list(root, "targets", read_text),
          read_integer(root.at("weights_bytes")),
          read_list(root, "external_weights", read_leaf),
          read_list(root, "custom_operators", read_text),
          read_list(root, "state", read_leaf),
          read_list(root, "entries", read_entry),
          read_build(root.value("build", Json()))};
} catch (const Json::exception& error) {
  throw UserError("the library's signature is damaged: {}", error.what());
}

bool is_utf8(const std::string& text) try {
  return !Json(text).dump().empty();
} catch (const Json::type_error&) {
  return false;
}

std::string indent_json(std::string_view text) {
  return Json::parse(text).dump(2, ' ', /*ensure_ascii=*/true);
}

std::string json_string(const std::string& text) {
  return Json(text).dump(-1, ' ', /*ensure_ascii=*/true, Json::error_handler_t::replace);
}

}  // namespace ingot::cmd
