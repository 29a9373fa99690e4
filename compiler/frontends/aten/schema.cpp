// Parses operator schemas. They are ours, so a malformed one is an internal error.
#include "compiler/frontends/aten/schema.h"

#include <charconv>

#include "compiler/support/error.h"

namespace ingot::aten {
namespace {

constexpr size_t npos = std::string_view::npos;

std::string_view trimmed(std::string_view text) {
  while (text.starts_with(' ')) text.remove_prefix(1);
  while (text.ends_with(' ')) text.remove_suffix(1);
  return text;
}

// The comma-separated items inside the bracket that `text` starts with.
std::vector<std::string_view> bracketed_items(std::string_view text) {
  std::vector<std::string_view> items;
  int depth = 0;
  size_t start = 1;
  for (size_t i = 0; i < text.size(); ++i) {
    if (text[i] == '(' || text[i] == '[') ++depth;
    if (text[i] == ')' || text[i] == ']') --depth;
    if (depth == 0 || (depth == 1 && text[i] == ',')) {
      const std::string_view item = trimmed(text.substr(start, i - start));
      if (!item.empty()) items.push_back(item);
      start = i + 1;
    }
    if (depth == 0) return items;
  }
  throw InternalError(fmt::format("unbalanced brackets in the schema text '{}'", text));
}

template <class T>
std::optional<T> parsed_number(std::string_view text) {
  T value{};
  const char* last = std::to_address(text.end());
  const auto [end, error] = std::from_chars(std::to_address(text.begin()), last, value);
  if (error != std::errc() || end != last) return std::nullopt;
  return value;
}

// PyTorch prints an enumerator by name or by number, depending on where the schema is read.
std::optional<Value> enumerator(std::string_view type, std::string_view text) {
  if (text == "Mean") return Value(Expr(1));
  if (type.starts_with("ScalarType") && (text == "long" || text == "4")) return Value(DType::i64);
  if (type.starts_with("ScalarType") && (text == "float" || text == "6")) return Value(DType::f32);
  if (type.starts_with("MemoryFormat")) return Value(std::string("contiguous_format"));
  if (type.starts_with("Layout")) return Value(std::string("strided"));
  return std::nullopt;
}

Value parse_item(std::string_view type, std::string_view text) {
  if (text == "None") return {};
  if (text == "True" || text == "False") return boolean(text == "True");
  if (text.starts_with('"') || text.starts_with('\'')) return std::string(text.substr(1, text.size() - 2));
  if (auto value = enumerator(type, text)) return *value;
  if (const auto value = parsed_number<int64_t>(text); value && !type.starts_with("float"))
    return Expr(*value);
  if (const auto value = parsed_number<double>(text)) return real(*value, DType::f64);
  throw InternalError(fmt::format("unknown default '{}' in a schema", text));
}

Value parse_default(std::string_view type, std::string_view text) {
  if (text.starts_with('[')) {
    std::vector<Value> items;
    for (const std::string_view item : bracketed_items(text)) items.push_back(parse_item(type, item));
    return items;
  }
  Value value = parse_item(type, text);
  const size_t bracket = type.find('[');
  if (bracket == npos || value.is_none()) return value;
  // In "int[2] stride=1" the default stands for each item.
  return std::vector<Value>(parsed_number<size_t>(type.substr(bracket + 1, 1)).value_or(1), value);
}

Parameter parse_parameter(std::string_view text) {
  const size_t equals = text.find('=');
  const std::string_view declaration = trimmed(text.substr(0, equals));
  const size_t space = declaration.rfind(' ');
  INGOT_ASSERT(space != npos);
  const std::string_view type = declaration.substr(0, space);
  Parameter parameter{.name = std::string(declaration.substr(space + 1)), .default_value = std::nullopt};
  parameter.holds_elements = type.starts_with("Tensor") || type == "Scalar" || type == "Scalar?";
  parameter.is_written = type.find('!') != npos;
  parameter.is_aliased = !parameter.is_written && type.find('(') != npos;
  if (equals != npos) parameter.default_value = parse_default(type, trimmed(text.substr(equals + 1)));
  return parameter;
}

}  // namespace

std::string schema_name(std::string_view schema) {
  std::string name(schema.substr(0, schema.find('(')));
  if (name.find('.') == npos) name += ".default";
  return name;
}

std::vector<Parameter> schema_parameters(std::string_view schema) {
  const size_t open = schema.find('(');
  INGOT_ASSERT(open != npos);
  std::vector<Parameter> parameters;
  for (const std::string_view item : bracketed_items(schema.substr(open))) {
    if (item != "*") parameters.push_back(parse_parameter(item));
  }
  return parameters;
}

}  // namespace ingot::aten
