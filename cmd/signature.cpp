#include "cmd/signature.h"

#include <nlohmann/json.hpp>

#include "cmd/tensors.h"
#include "compiler/support/error.h"

namespace ingot::cmd {
namespace {

using Json = nlohmann::ordered_json;

template <class Read>
auto read_list(const Json& object, const char* key, Read read) {
  std::vector<decltype(read(object))> items;
  for (const Json& item : object.value(key, Json::array())) items.push_back(read(item));
  return items;
}

std::string read_formula(const Json& value) {
  if (value.is_null()) return "?";
  return value.is_string() ? value.get<std::string>() : value.dump();
}

Leaf read_leaf(const Json& leaf) {
  const std::string dtype = leaf.at("dtype");
  const TypeSpelling* spelling =
      find_type([&](const TypeSpelling& row) { return name_of(row.dtype) == dtype; });
  if (spelling == nullptr)
    throw UserError("the library uses the dtype {}, which this ingot does not know", dtype);
  return {leaf.at("name"),
          leaf.value("kind", "tensor"),
          spelling->dtype,
          read_list(leaf, "shape", read_formula),
          read_list(leaf, "example_shape",
                    [](const Json& size) { return size.is_null() ? 1 : size.get<int64_t>(); }),
          leaf.value("mutated", false)};
}

Dimension read_dimension(const Json& dimension) {
  const auto optional = [&](const char* key) -> std::optional<int64_t> {
    if (!dimension.value(key, Json()).is_number()) return std::nullopt;
    return dimension.at(key).get<int64_t>();
  };
  return {dimension.at("name"), optional("min"), optional("max"), optional("example")};
}

auto sourced_reader(const char* key) {
  return [key](const Json& item) {
    const Json source = item.value("source", Json());
    return Sourced{item.at(key), source.is_string() ? source.get<std::string>() : ""};
  };
}

Entry read_entry(const Json& entry) {
  return {entry.at("name"),
          read_list(entry, "inputs", read_leaf),
          read_list(entry, "outputs", read_leaf),
          read_list(entry, "dimensions", read_dimension),
          read_list(entry, "guards", sourced_reader("rule")),
          read_list(entry, "steps", sourced_reader("name")),
          entry.at("kernel_count"),
          read_formula(entry.at("workspace"))};
}

}  // namespace

Signature parse_signature(std::string_view text) try {
  const Json root = Json::parse(text);
  if (root.at("format") != 1) throw UserError("the library was made by a newer ingot");
  return {root.at("device"),
          read_list(root, "targets", read_formula),
          root.at("weights_bytes"),
          read_list(root, "external_weights", read_leaf),
          read_list(root, "custom_operators", read_formula),
          read_list(root, "state", read_leaf),
          read_list(root, "entries", read_entry)};
} catch (const Json::exception& error) {
  throw UserError("the library's signature is damaged: {}", error.what());
}

std::string indent_json(std::string_view text) { return Json::parse(text).dump(2); }

std::string json_string(const std::string& text) {
  return Json(text).dump(-1, ' ', false, Json::error_handler_t::replace);
}

}  // namespace ingot::cmd
