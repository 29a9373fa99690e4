// From a file to a graph: its inputs and weights, its nodes, and then its outputs and mutations.
#include "compiler/frontends/pt2/importer.h"

#include <algorithm>
#include <utility>

#include "compiler/frontends/pt2/file/weights.h"
#include "compiler/frontends/pt2/inputs.h"
#include "compiler/frontends/pt2/interpreter.h"
#include "compiler/frontends/pt2/origin.h"
#include "compiler/support/error.h"
#include "compiler/support/files.h"

namespace ingot::pt2 {
namespace {

using MakeLeaf = std::function<Tree(const std::string& key)>;

// `key` is the nearest dict key above a leaf.
Tree build_tree(const TreeSpec& spec, const MakeLeaf& make_leaf, const std::string& key = "") {
  if (spec.kind == Tree::Kind::leaf) return make_leaf(key);
  Tree tree{.kind = spec.kind, .keys = spec.keys};
  for (size_t i = 0; i < spec.children.size(); ++i) {
    tree.children.push_back(
        build_tree(spec.children[i], make_leaf,
                   i < spec.keys.size() && spec.keys[i].starts_with('"') ? spec.labels[i] : ""));
  }
  return tree;
}

Tree constant_leaf(const Argument& constant) {
  return {.kind = Tree::Kind::constant, .json = to_json(constant)};
}

size_t mutated_input(const ExportedProgram& program, const Role& mutation) {
  for (size_t i = 0; i < program.graph.inputs.size(); ++i) {
    const auto* input = program.graph.inputs[i].as<Reference>();
    if (input == nullptr) continue;
    const std::string& name =
        mutation.kind == Role::Kind::weight_mutation ? program.input_roles[i].target : input->name;
    if (name == mutation.target) return i;
  }
  throw UserError("the program mutates '{}', which is not among its inputs", mutation.target);
}

std::set<size_t> written_inputs(const ExportedProgram& program, const Survey& survey) {
  std::set<size_t> written = survey.of(program.graph).written_inputs;
  for (const Role& role : program.output_roles) {
    if (role.kind != Role::Kind::user) written.insert(mutated_input(program, role));
  }
  return written;
}

class Importer {
 public:
  Importer(Archive& archive, const ExportedProgram& program, const ImportOptions& options, Graph& graph)
      : archive_(archive),
        program_(program),
        options_(options),
        survey_(program.graph, options.custom_operators),
        graph_(graph),
        builder_(graph),
        inputs_(program.graph.inputs.size()) {}

  void run(const Warn& warn) {
    add_user_inputs();
    add_weights();
    const auto originals = storages();
    std::vector<GraphOutput> intermediates;
    bool has_warned = false;
    const Warn warn_once = [&](const std::string& text) {
      if (!std::exchange(has_warned, true)) warn(text);
    };
    Interpreter interpreter(program_.graph, survey_, builder_, symbols_, warn_once);
    for (size_t i = 0; i < inputs_.size(); ++i) {
      const Role& role = program_.input_roles[i];
      if (role.kind == Role::Kind::user || role.is_in_state_dict)
        interpreter.short_sizes().note_input(program_.graph.inputs[i]);
    }
    if (options_.returns_intermediates) interpreter.note_tensors_in(intermediates);
    const Slots outputs = interpreter.run(inputs_);
    if (outputs.size() != program_.output_roles.size()) throw UserError("the graph's outputs are nested");
    add_outputs(outputs);
    graph_.outputs.insert(graph_.outputs.end(), intermediates.begin(), intermediates.end());
    apply_mutation_outputs(outputs);
    for (const auto& [original, storage] : originals) {
      if (storage->base.id() == original) continue;
      INGOT_ASSERT(graph_[original].is<prim::Input>() || graph_[original].is<prim::State>());
      graph_.mutations.push_back({original, storage->base.id()});
    }
  }

 private:
  void add_user_inputs() {
    const Slots slots = declare_inputs(program_, builder_, symbols_);
    add_guards(program_, slots, builder_);
    const auto arguments = program_.user_inputs();
    for (size_t i = 0; i < slots.size(); ++i) inputs_[arguments[i] - program_.graph.inputs.data()] = slots[i];
    size_t next = 0;
    int position = 0;
    const auto make_leaf = [&](const std::string&) {
      const Argument& argument = *arguments[next++];
      if (argument.as<Reference>() == nullptr) return constant_leaf(argument);
      return Tree{.kind = Tree::Kind::leaf, .position = position++};
    };
    graph_.positional = build_tree(program_.positional, make_leaf);
    graph_.keywords = build_tree(program_.keywords, make_leaf);
    for (const std::string& name : program_.argument_names) graph_.argument_names.push_back(printable(name));
  }

  void add_weights() {
    const auto& used_names = survey_.of(program_.graph).used_names;
    const std::set<size_t> written = written_inputs(program_, survey_);
    std::vector<size_t> positions;
    std::vector<WeightUse> uses;
    for (size_t i = 0; i < inputs_.size(); ++i) {
      const Role& role = program_.input_roles[i];
      if (role.kind != Role::Kind::weight) continue;
      const Argument& input = program_.graph.inputs[i];
      const bool is_used =
          input.as<Reference>() != nullptr && used_names.contains(input.as<Reference>()->name);
      // An unused name may be the only one that a state dict has for a tied weight.
      const bool is_external = options_.has_external_weights && role.is_in_state_dict;
      if (!is_used && !is_external && !written.contains(i)) continue;
      const bool is_written = written.contains(i) || options_.written_elsewhere.contains(role.target);
      positions.push_back(i);
      uses.push_back({role.target, program_.graph.meta_of(input), is_written, is_external});
    }
    const std::vector<Alias> aliases = declare_weights(uses, archive_, builder_);
    for (size_t i = 0; i < aliases.size(); ++i) inputs_[positions[i]] = aliases[i];
  }

  // The storages that outlive a call, by the node that each begins as.
  std::map<NodeId, const Storage*> storages() const {
    std::map<NodeId, const Storage*> all;
    for (const Slot& slot : inputs_) {
      if (const auto* alias = std::get_if<Alias>(&slot)) all[alias->storage().base.id()] = &alias->storage();
    }
    return all;
  }

  void add_outputs(const Slots& outputs) {
    size_t next = 0;
    graph_.results = build_tree(program_.results, [&](const std::string& key) {
      while (program_.output_roles[next].kind != Role::Kind::user) ++next;
      const size_t i = next++;
      if (std::holds_alternative<std::monostate>(outputs[i])) return constant_leaf(program_.graph.outputs[i]);
      const auto position = static_cast<int>(graph_.outputs.size());
      GraphOutput output{.name = output_name(printable(key))};
      if (const auto* alias = std::get_if<Alias>(&outputs[i])) output.node = alias->read().id();
      if (const auto* number = std::get_if<Expr>(&outputs[i])) output.scalar = *number;
      graph_.outputs.push_back(std::move(output));
      return Tree{.kind = Tree::Kind::leaf, .position = position};
    });
  }

  std::string output_name(const std::string& key) const {
    const bool is_free = !key.empty() && !key.starts_with("output_") &&
                         std::ranges::count(graph_.outputs, key, &GraphOutput::name) == 0;
    return is_free ? key : fmt::format("output_{}", graph_.outputs.size());
  }

  // After `run_decompositions()` the graph is pure, and returns the new values of what the module mutates.
  void apply_mutation_outputs(const Slots& outputs) {
    // A value may be another target's old one, so read them all first.
    std::vector<std::pair<Alias, Tensor>> writes;
    for (size_t i = 0; i < outputs.size(); ++i) {
      const Role& role = program_.output_roles[i];
      if (role.kind == Role::Kind::user) continue;
      const auto* target = std::get_if<Alias>(&inputs_[mutated_input(program_, role)]);
      const auto* value = std::get_if<Alias>(&outputs[i]);
      if (target == nullptr || value == nullptr)
        throw UserError("the mutated '{}' is not a tensor", role.target);
      writes.emplace_back(*target, value->read());
    }
    for (const auto& [target, value] : writes) target.write(value);
  }

  Archive& archive_;
  const ExportedProgram& program_;
  const ImportOptions& options_;
  const Survey survey_;
  Graph& graph_;
  Builder builder_;
  Symbols symbols_;
  Slots inputs_;
};

bool has_dynamic_input(const Graph& graph) {
  return std::ranges::any_of(graph.inputs, [&](const GraphInput& input) {
    return input.is_scalar || !std::ranges::all_of(graph[input.node].shape, &Expr::is_constant);
  });
}

// Gives `read` the archive and its program, and puts the path before any error.
template <class Read>
auto read_archive(const std::string& path, Read read) {
  const Bytes file = map_file(path);
  try {
    Archive archive(file);
    return read(archive, archive.program());
  } catch (const UserError& error) {
    throw UserError("{}: {}", path, error.what());
  }
}

}  // namespace

Graph import_program(const std::string& path, const Warn& warn, const ImportOptions& options) {
  return read_archive(path, [&](Archive& archive, const ExportedProgram& program) {
    Graph graph;
    Importer(archive, program, options, graph).run(warn);
    if (!program.guards && has_dynamic_input(graph)) {
      warn(fmt::format(
          "{} has dynamic sizes and comes from PyTorch before 2.9, which does not save its guards. If the "
          "model branches on a size, other sizes may give wrong results: export it with 2.9 or later",
          path));
    }
    return graph;
  });
}

std::set<std::string> written_weights(const std::string& path, const ImportOptions& options) {
  return read_archive(path, [&](Archive& /*archive*/, const ExportedProgram& program) {
    std::set<std::string> names;
    for (const size_t input : written_inputs(program, Survey(program.graph, options.custom_operators))) {
      const Role& role = program.input_roles[input];
      if (role.kind == Role::Kind::weight) names.insert(role.target);
    }
    return names;
  });
}

}  // namespace ingot::pt2
