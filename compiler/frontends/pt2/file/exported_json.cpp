// Reads the JSON of PyTorch's export schema, major version 8.
#include <array>
#include <cmath>
#include <nlohmann/json.hpp>

#include "compiler/frontends/pt2/file/exported.h"
#include "compiler/frontends/pt2/limits.h"
#include "compiler/support/error.h"
#include "compiler/support/text.h"

namespace ingot::pt2 {
namespace {

using Json = nlohmann::json;

constexpr int schema_major = 8;
constexpr int coordinates_layout = 1, strided_layout = 7;

[[noreturn]] void fail(std::string_view why) {
  throw UserError("the exported program is malformed: {}", why);
}

// Python reads and writes NaN and infinities as bare words, which JSON lacks: this puts them in quotes. It
// also bounds the nesting, which the functions below follow by recursion, and the values, which cost far more
// memory than their text.
std::string standard_json(std::string_view text) {
  constexpr int deepest = 8 * limits::subgraph_depth + 2 * limits::tree_depth;
  if (json_depth(text) > deepest) throw UserError("the program's JSON nests deeper than {} levels", deepest);
  std::string result;
  size_t copied = 0;
  size_t values = 0;
  for (size_t i = 0; i < text.size(); ++i) {
    const char c = text[i];
    if (c == '"') {
      for (++i; i < text.size() && text[i] != '"'; ++i) i += text[i] == '\\' ? 1 : 0;
    } else if (c == ',' || c == '[' || c == '{') {
      if (++values > limits::json_values)
        throw UserError("the program's JSON has more than {} values", limits::json_values);
    } else if (c == 'N' || c == 'I' || (c == '-' && text.substr(i).starts_with("-I"))) {
      const std::string_view word = text.substr(i, text.find_first_not_of("-NaInfity", i) - i);
      result += fmt::format("{}\"{}\"", text.substr(copied, i - copied), word);
      copied = i + word.size();
      i = copied - 1;
    }
  }
  return result.append(text.substr(copied));
}

Json parse_json(std::string_view text) {
  if (text.size() > limits::json_bytes) {
    throw UserError("the program's JSON has {} bytes, above the limit of {}", text.size(),
                    limits::json_bytes);
  }
  return Json::parse(standard_json(text));
}

// A field that may be absent or null.
const Json& optional_field(const Json& object, const char* name) {
  static const Json null;
  const auto found = object.find(name);
  return found == object.end() ? null : *found;
}

const std::string& text_of(const Json& value) { return value.get_ref<const std::string&>(); }

std::string optional_text(const Json& object, const char* name) {
  const Json& value = optional_field(object, name);
  return value.is_null() ? "" : text_of(value);
}

int64_t integer_of(const Json& value) {
  const bool is_too_large = value.is_number_unsigned() && value.get<uint64_t>() > INT64_MAX;
  if (!value.is_number_integer() || is_too_large) fail("a 64-bit integer is expected");
  return value.get<int64_t>();
}

Expr real_of(const Json& value) {
  if (!value.is_string()) return real(value.get<double>(), DType::f64);
  if (text_of(value) == "NaN") return real(NAN, DType::f64);
  if (text_of(value) == "Infinity") return real(INFINITY, DType::f64);
  if (text_of(value) == "-Infinity") return real(-INFINITY, DType::f64);
  fail("a number is expected");
}

// A union is an object with one key.
std::pair<std::string_view, const Json&> variant_of(const Json& value) {
  if (!value.is_object() || value.size() != 1) fail("an object with one key is expected");
  const auto& [key, content] = *value.get_ref<const Json::object_t&>().begin();
  return {key, content};
}

std::string_view dtype_name(int64_t code) {
  constexpr auto common = std::to_array<std::string_view>({"uint8", "int8", "int16", "int32", "int64",
                                                           "float16", "float32", "float64", "complex32",
                                                           "complex64", "complex128", "bool", "bfloat16"});
  if (code >= 1 && code <= std::ssize(common)) return common[code - 1];
  constexpr auto float8 = std::to_array<std::string_view>(
      {"float8_e4m3fn", "float8_e5m2", "float8_e4m3fnuz", "float8_e5m2fnuz", "float8_e8m0fnu"});
  if (code >= 29 && code <= 33) return float8[code - 29];
  if (code == 28) return "uint16";
  if (code == 34) return "uint32";
  return code == 35 ? "uint64" : "unknown";
}

Argument read_dtype(const Json& value) {
  const std::string_view name = dtype_name(integer_of(value));
  if (const auto type = dtype_named(name)) return *type;
  return Unsupported{fmt::format("the type {}", name)};
}

Argument read_memory_format(const Json& value) {
  constexpr std::array names{"contiguous_format", "channels_last", "channels_last_3d", "preserve_format"};
  const int64_t code = integer_of(value);
  if (code < 1 || code > std::ssize(names)) return Unsupported{"an unknown memory format"};
  return std::string(names[code - 1]);
}

std::string read_device(const Json& value) { return text_of(value.at("type")); }

// torchao spells _int_mm so on a GPU.
bool is_integer_product(const ExportedNode& node) {
  if (node.target != "torch.ops.higher_order.out_dtype" || node.inputs.size() != 4) return false;
  const auto* wrapped = node.inputs[0].as<Unsupported>();
  const auto* type = node.inputs[1].as<DType>();
  return wrapped != nullptr && wrapped->what.ends_with("aten.mm.default") && type != nullptr &&
         *type == DType::i32;
}

bool is_ordering(std::string_view target) {
  return target == "_operator.le" || target == "_operator.lt" || target == "_operator.ge" ||
         target == "_operator.gt";
}

// PyTorch passes an integer beyond int64 as a double, or as an unsigned value that only uint64 tensors use.
Argument read_integer(const Json& value) {
  if (value.is_boolean()) return boolean(value.get<bool>());
  if (value.is_number_float() || (value.is_number_unsigned() && value.get<uint64_t>() > INT64_MAX)) {
    return Unsupported{"an integer beyond int64"};
  }
  return Expr(integer_of(value));
}

class GraphReader {
 public:
  ExportedGraph read_graph(const Json& json);
  Argument read_argument(const Json& json) {
    const auto [kind, content] = variant_of(json);
    return read_argument(kind, content);
  }

 private:
  Argument read_argument(std::string_view kind, const Json& content);
  Argument read_subgraph(const Json& json);
  Arguments read_arguments(const Json& list);
  ExportedNode read_node(const Json& json);

  size_t node_count_ = 0;
  int depth_ = 0;
};

Argument GraphReader::read_argument(std::string_view kind, const Json& content) {
  if (content.is_array()) {
    Arguments items;
    for (const Json& item : content) items.push_back(read_argument(kind, item));
    return items;
  }
  if (kind == "as_none") return {};
  if (kind == "as_name") return Reference{text_of(content)};
  if (kind.starts_with("as_sym_") || kind.starts_with("as_optional_tensor")) return read_argument(content);
  if (kind.starts_with("as_tensor") || kind == "as_nested_tensors")
    return Reference{text_of(content.at("name"))};
  if (kind.starts_with("as_int")) return read_integer(content);
  if (kind.starts_with("as_float")) return real_of(content);
  if (kind == "as_complex")
    return std::complex(*real_of(content.at("real")).as_float(), *real_of(content.at("imag")).as_float());
  if (kind.starts_with("as_bool")) return boolean(content.get<bool>());
  if (kind == "as_string" || kind == "as_strings") return text_of(content);
  if (kind == "as_scalar_type") return read_dtype(content);
  if (kind == "as_memory_format") return read_memory_format(content);
  if (kind == "as_device") return read_device(content);
  if (kind == "as_graph") return read_subgraph(content.at("graph"));
  if (kind == "as_layout" && integer_of(content) == strided_layout) return std::string("strided");
  if (kind == "as_layout" && integer_of(content) == coordinates_layout) return std::string("sparse_coo");
  if (kind == "as_layout") return Unsupported{"a sparse layout"};
  if (kind == "as_operator") return Unsupported{text_of(content)};
  return Unsupported{fmt::format("an argument of kind '{}'", kind)};
}

Argument GraphReader::read_subgraph(const Json& json) {
  if (++depth_ > limits::subgraph_depth) {
    throw UserError("control flow nests deeper than {} levels", limits::subgraph_depth);
  }
  auto graph = std::make_shared<const ExportedGraph>(read_graph(json));
  --depth_;
  return graph;
}

Arguments GraphReader::read_arguments(const Json& list) {
  Arguments arguments;
  for (const Json& item : list) arguments.push_back(read_argument(item));
  return arguments;
}

// `run_decompositions()` orders checks and prints by passing a token along. Here nodes keep their order
// anyway.
void unwrap_effect(ExportedNode& node) {
  if (node.target != "torch.ops.higher_order.with_effects") return;
  const auto* wrapped = node.inputs.size() < 2 ? nullptr : node.inputs[1].as<Unsupported>();
  const std::map<std::string, std::vector<std::string>> parameters{
      {"torch.ops.aten._linalg_check_errors.default", {"info", "api_name", "is_matrix"}},
      {"torch.ops.aten._print.default", {"s"}}};
  if (wrapped == nullptr || !parameters.contains(wrapped->what))
    throw UserError("the program has side effects other than checks and prints, which are not supported");
  node.target = wrapped->what;
  node.inputs.erase(node.inputs.begin(), node.inputs.begin() + 2);
  node.input_names = parameters.at(node.target);
  node.input_names.resize(node.inputs.size());
  node.outputs.clear();
}

ExportedNode GraphReader::read_node(const Json& json) {
  ExportedNode node;
  node.target = text_of(json.at("target"));
  for (const Json& input : json.at("inputs")) {
    node.input_names.push_back(text_of(input.at("name")));
    node.inputs.push_back(read_argument(input.at("arg")));
    // Export multiplies "no upper bound" like any number. As a float, such a bound compares just the same.
    const Json& bound = optional_field(input.at("arg"), "as_int");
    if (is_ordering(node.target) && bound.is_number() && node.inputs.back().as<Unsupported>() != nullptr) {
      node.inputs.back() = real_of(bound);
    }
  }
  if (is_integer_product(node)) {
    node.target = "torch.ops.aten._int_mm.default";
    node.inputs = {node.inputs[2], node.inputs[3]};
    node.input_names = {"self", "mat2"};
  }
  node.outputs = read_arguments(json.at("outputs"));
  unwrap_effect(node);
  node.stack_trace = optional_text(optional_field(json, "metadata"), "stack_trace");
  node.module_stack = optional_text(optional_field(json, "metadata"), "nn_module_stack");
  return node;
}

Recorded read_recorded(const Json& json) {
  const auto [kind, content] = variant_of(json);
  if (kind == "as_int") return {"", integer_of(content)};
  if (kind == "as_bool") return {"", boolean(content.get<bool>())};
  if (kind == "as_float") return {"", real_of(content)};
  const Json& hint = optional_field(content, "hint");
  return {text_of(content.at("expr_str")), hint.is_null() ? Expr() : read_recorded(hint).example};
}

TensorMeta read_meta(const Json& json) {
  TensorMeta meta;
  meta.dtype = dtype_name(integer_of(json.at("dtype")));
  for (const Json& size : json.at("sizes")) meta.sizes.push_back(read_recorded(size));
  for (const Json& stride : json.at("strides")) meta.strides.push_back(read_recorded(stride));
  meta.offset = read_recorded(json.at("storage_offset"));
  meta.device = read_device(json.at("device"));
  meta.is_strided = integer_of(json.at("layout")) == strided_layout;
  if (meta.sizes.size() > limits::rank) {
    throw UserError("a tensor has rank {}, above the limit of {}", meta.sizes.size(), limits::rank);
  }
  if (meta.is_strided && meta.sizes.size() != meta.strides.size())
    fail("a tensor's sizes and strides differ in number");
  return meta;
}

ExportedGraph GraphReader::read_graph(const Json& json) {
  ExportedGraph graph;
  graph.inputs = read_arguments(json.at("inputs"));
  for (const Json& node : json.at("nodes")) {
    for (ExportedNode& each : expand_lists(read_node(node))) {
      if (++node_count_ > limits::nodes) throw UserError("the program has more than {} nodes", limits::nodes);
      graph.nodes.push_back(std::move(each));
    }
  }
  graph.outputs = read_arguments(json.at("outputs"));
  for (const auto& item : json.at("tensor_values").items())
    graph.tensors[item.key()] = read_meta(item.value());
  for (const char* table : {"sym_int_values", "sym_float_values", "sym_bool_values"}) {
    for (const auto& item : optional_field(json, table).items())
      graph.numbers[item.key()] = read_recorded(item.value());
  }
  return graph;
}

Role read_role(const Json& json) {
  const auto [kind, content] = variant_of(json);
  const auto named = [&](Role::Kind role, const char* field, bool is_in_state_dict = false) {
    return Role{role, text_of(content.at(field)), is_in_state_dict};
  };
  if (kind == "user_input" || kind == "constant_input" || kind == "user_output") return {};
  if (kind == "parameter") return named(Role::Kind::weight, "parameter_name", true);
  if (kind == "buffer") return named(Role::Kind::weight, "buffer_name", content.value("persistent", true));
  if (kind == "tensor_constant") return named(Role::Kind::weight, "tensor_constant_name");
  if (kind == "parameter_mutation") return named(Role::Kind::weight_mutation, "parameter_name");
  if (kind == "buffer_mutation") return named(Role::Kind::weight_mutation, "buffer_name");
  if (kind == "user_input_mutation") return named(Role::Kind::input_mutation, "user_input_name");
  if (kind == "custom_obj")
    throw UserError("the program uses a custom object (torchbind), which is not supported");
  throw UserError("the program has an input or output of kind '{}'; only inference programs are supported",
                  kind);
}

// The tokens of `unwrap_effect` come first, and are dropped from `values` too.
std::vector<Role> read_roles(const Json& specifications, Arguments& values) {
  std::vector<Role> roles;
  size_t tokens = 0;
  for (const Json& role : specifications) {
    if (roles.empty() && tokens < values.size() && role.contains("token")) {
      ++tokens;
    } else {
      roles.push_back(read_role(role));
    }
  }
  values.erase(values.begin(), values.begin() + static_cast<ptrdiff_t>(tokens));
  return roles;
}

// The keys of a dict or of a class that flattens like one, or null.
Json keys_of(const std::string& type, const Json& context, size_t count) {
  if (type == "collections.defaultdict") return context.at("dict_context");
  if (!context.is_string()) return {};
  Json keys = Json::parse(standard_json(text_of(context)), nullptr, false);
  // A dataclass gives the names of its fields, and then of those that are None.
  if (keys.is_array() && keys.size() == 2 && keys[0].is_array() && keys[1].is_array() &&
      !type.ends_with("ict")) {
    keys = Json(keys[0]);
  }
  return keys.is_array() && keys.size() == count ? keys : Json();
}

TreeSpec read_tree(const Json& json, const Json& named_tuples, int depth = 0) {
  if (depth > limits::tree_depth)
    throw UserError("arguments or results nest deeper than {} levels", limits::tree_depth);
  TreeSpec spec;
  if (json.at("type").is_null()) return spec;
  const std::string& type = text_of(json.at("type"));
  const Json& context = json.at("context");
  for (const Json& child : json.at("children_spec"))
    spec.children.push_back(read_tree(child, named_tuples, depth + 1));
  const Json keys = keys_of(type, context, spec.children.size());
  for (const Json& key : keys) {
    spec.keys.push_back(key.dump());
    spec.labels.push_back(key.is_string() ? text_of(key) : key.dump());
  }
  if (type == "collections.namedtuple") {
    const Json& definition = optional_field(named_tuples, text_of(context).c_str());
    for (const Json& name : optional_field(definition, "field_names")) spec.labels.push_back(text_of(name));
  }
  if (keys.is_null()) {
    spec.kind = type.ends_with("list") || type.ends_with("deque") ? Tree::Kind::list : Tree::Kind::tuple;
  } else {
    spec.kind = Tree::Kind::dict;
    if (keys.size() != spec.children.size()) fail("a dict's keys and values differ in number");
  }
  return spec;
}

void read_calling_convention(const Json& module, ExportedProgram& program) {
  const Json& signature = module.at("module_call_graph").at(0).at("signature");
  const auto tree = [&](const char* field) {
    return read_tree(parse_json(text_of(signature.at(field))).at(1),
                     optional_field(module, "treespec_namedtuple_fields"));
  };
  const TreeSpec call = tree("in_spec");
  if (call.children.size() != 2 || call.children[0].kind != Tree::Kind::tuple ||
      call.children[1].kind != Tree::Kind::dict) {
    fail("its inputs are not (args, kwargs)");
  }
  program.positional = call.children[0];
  program.keywords = call.children[1];
  program.results = tree("out_spec");
  auto& names = program.argument_names;
  for (const Json& name : optional_field(signature, "forward_arg_names")) names.push_back(text_of(name));
  while (names.size() < program.positional.children.size())
    names.push_back(fmt::format("args_{}", names.size()));
  names.resize(program.positional.children.size());
  names.insert(names.end(), program.keywords.labels.begin(), program.keywords.labels.end());
}

void read_assumptions(const Json& json, ExportedProgram& program) {
  const auto bound = [](const Json& value, int64_t otherwise) {
    const bool fits =
        value.is_number_integer() && (!value.is_number_unsigned() || value.get<uint64_t>() <= INT64_MAX);
    return fits ? value.get<int64_t>() : otherwise;
  };
  for (const auto& item : json.at("range_constraints").items()) {
    program.ranges[item.key()] = {bound(optional_field(item.value(), "min_val"), Interval::lowest),
                                  bound(optional_field(item.value(), "max_val"), Interval::highest)};
  }
  if (const Json& guards = optional_field(json, "guards_code"); !guards.is_null()) {
    program.guards = guards.get<std::vector<std::string>>();
  }
}

void check_counts(const ExportedProgram& program) {
  const auto users = [](const std::vector<Role>& roles) {
    return static_cast<size_t>(std::ranges::count(roles, Role::Kind::user, &Role::kind));
  };
  if (program.input_roles.size() != program.graph.inputs.size() ||
      program.output_roles.size() != program.graph.outputs.size() ||
      users(program.input_roles) != program.positional.leaf_count() + program.keywords.leaf_count() ||
      users(program.output_roles) != program.results.leaf_count()) {
    fail("its signature does not match its graph");
  }
}

ExportedProgram read_program(const Json& json) {
  const Json& version = json.at("schema_version");
  if (integer_of(version.at("major")) != schema_major) {
    throw UserError("the file has export schema {}.{}, and ingot reads schema {} (PyTorch 2.6 to 2.14)",
                    integer_of(version.at("major")), integer_of(version.at("minor")), schema_major);
  }
  const Json& module = json.at("graph_module");
  ExportedProgram program;
  program.graph = GraphReader().read_graph(module.at("graph"));
  program.input_roles = read_roles(module.at("signature").at("input_specs"), program.graph.inputs);
  program.output_roles = read_roles(module.at("signature").at("output_specs"), program.graph.outputs);
  read_calling_convention(module, program);
  read_assumptions(json, program);
  check_counts(program);
  return program;
}

std::vector<RawWeight> read_weight_config(const Json& json) {
  std::vector<RawWeight> weights;
  for (const auto& item : json.at("config").items()) {
    RawWeight weight{item.key(), text_of(item.value().at("path_name")), std::nullopt};
    if (!item.value().at("use_pickle").get<bool>()) weight.meta = read_meta(item.value().at("tensor_meta"));
    weights.push_back(std::move(weight));
  }
  return weights;
}

Manifest read_manifest(const Json& json) {
  if (integer_of(json.at("format")) != 1) throw UserError("the file was saved by a newer ingot");
  Manifest manifest;
  manifest.is_exact = json.at("exact").get<bool>();
  if (json.at("alternatives").size() > limits::alternatives)
    throw UserError("the file has more than {} programs for other sizes", limits::alternatives);
  for (const Json& alternative : json.at("alternatives"))
    manifest.alternatives.push_back(alternative.at("own_weights").get<std::set<std::string>>());
  if (const Json& names = optional_field(json, "state_names"); !names.is_null())
    manifest.state_names = names.get<std::map<std::string, std::string>>();
  return manifest;
}

template <class Read>
auto parse_with(std::string_view text, Read read) {
  try {
    return read(parse_json(text));
  } catch (const Json::exception& error) {
    const std::string_view message = error.what();
    fail(message.substr(message.find(' ') + 1, 200));  // Without the library's error code.
  }
}

}  // namespace

Manifest parse_manifest(std::string_view json) { return parse_with(json, read_manifest); }

ExportedProgram parse_program(std::string_view json) { return parse_with(json, read_program); }

std::vector<RawWeight> parse_weight_config(std::string_view json) {
  return parse_with(json, read_weight_config);
}

std::string to_json(const Argument& constant) {
  if (const auto* text = constant.as<std::string>()) return Json(*text).dump();
  if (constant.index() == 0) return "null";
  const Expr* number = constant.as<Expr>();
  if (number == nullptr) throw UserError("an argument or result is not a tensor, number, string or None");
  if (number->dtype() == DType::boolean) return Json(number->is_true()).dump();
  if (const auto value = number->as_int()) return Json(*value).dump();
  const double value = number->as_float().value_or(NAN);
  if (std::isnan(value)) return "NaN";
  if (std::isinf(value)) return value > 0 ? "Infinity" : "-Infinity";
  return Json(value).dump();
}

}  // namespace ingot::pt2
