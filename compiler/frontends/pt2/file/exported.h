// An exported program as its file describes it, with the differences between releases smoothed over.
#pragma once

#include <complex>
#include <map>
#include <memory>
#include <set>
#include <unordered_map>
#include <variant>

#include "compiler/frontends/pt2/file/stored_tensor.h"
#include "compiler/graph/graph.h"

namespace ingot::pt2 {

struct ExportedGraph;

// The name of a tensor or of a symbolic number.
struct Reference {
  std::string name;
};

// Something that ingot has no value for. It is an error only if it is used.
struct Unsupported {
  std::string what;
};

using Subgraph = std::shared_ptr<const ExportedGraph>;

struct Argument : std::variant<std::monostate, Reference, Expr, DType, std::string, std::vector<Argument>,
                               Subgraph, Unsupported, std::complex<double>> {
  using variant::variant;
  template <class T>
  const T* as() const {
    return std::get_if<T>(this);
  }
};

using Arguments = std::vector<Argument>;

// The items of an argument and of the lists inside it, or else the argument itself.
std::vector<const Argument*> leaves_of(const Argument& argument);
std::vector<const Argument*> leaves_of(const Arguments& arguments);

// A size, stride or number.
struct Recorded {
  std::string formula;  // In sympy's `srepr` syntax. Empty for a constant.
  Expr example;         // Null if it depends on data.
};

struct TensorMeta {
  std::string_view dtype;  // "float32"
  std::vector<Recorded> sizes;
  std::vector<Recorded> strides;
  Recorded offset;
  std::string device;
  bool is_strided = true;

  bool is_complex() const { return dtype.starts_with("complex"); }
  DType known_dtype() const;
  DType supported_dtype() const;  // For a dense tensor.
  DType real_dtype() const;       // For a dense, real one.
  StridedLayout static_layout() const;
};

struct ExportedNode {
  std::string target;  // "torch.ops.aten.add.Tensor"
  Arguments inputs;
  std::vector<std::string> input_names;  // Empty ones are positional.
  Arguments outputs;
  std::string stack_trace;
  std::string module_stack;

  const Argument* input(std::string_view name) const;
};

struct ExportedGraph {
  Arguments inputs;
  std::vector<ExportedNode> nodes;
  Arguments outputs;
  std::unordered_map<std::string, TensorMeta> tensors;
  std::unordered_map<std::string, Recorded> numbers;

  // Null unless `argument` names a tensor.
  const TensorMeta* meta_of(const Argument& argument) const;
};

// What an input or output of the outermost graph stands for.
struct Role {
  enum class Kind : uint8_t { user, weight, weight_mutation, input_mutation };
  Kind kind = Kind::user;
  std::string target;  // A weight's name in the module, or a mutated input's in the graph.
  bool is_in_state_dict = false;
};

// How values nest in Python containers.
struct TreeSpec {
  Tree::Kind kind = Tree::Kind::leaf;
  std::vector<std::string> keys;    // Of a dict, as JSON.
  std::vector<std::string> labels;  // The keys or the field names, as guards spell them.
  std::vector<TreeSpec> children;

  size_t leaf_count() const;
};

struct ExportedProgram {
  ExportedGraph graph;
  std::vector<Role> input_roles;
  std::vector<Role> output_roles;
  TreeSpec positional, keywords, results;
  std::vector<std::string> argument_names;
  std::map<std::string, Interval> ranges;          // By a symbol or an infix formula.
  std::optional<std::vector<std::string>> guards;  // Absent before PyTorch 2.9.

  std::vector<const Argument*> user_inputs() const;
};

struct RawWeight {
  std::string name;
  std::string entry;
  std::optional<TensorMeta> meta;  // Absent for a pickled object.
};

// What ingot's Python package adds to a file, as ingot/manifest.json.
struct Manifest {
  bool is_exact = false;  // The ranges and guards hold all that tracing assumed, also about sizes 0 and 1.
  // For each archive ingot/alternative_N, the weights that it holds. The others are the first program's.
  std::vector<std::set<std::string>> alternatives;
  // For several entry points compiled from Python: a name for each weight that only the same tensor has.
  std::optional<std::map<std::string, std::string>> state_names;
};

Manifest parse_manifest(std::string_view json);
// A `_foreach` operator as the plain one for each of its tensors, and any other node as it is.
std::vector<ExportedNode> expand_lists(ExportedNode node);

ExportedProgram parse_program(std::string_view json);
std::vector<RawWeight> parse_weight_config(std::string_view json);

// A None, number or string as JSON.
std::string to_json(const Argument& constant);

}  // namespace ingot::pt2
