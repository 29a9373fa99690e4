// From a file to a graph: its inputs and weights, its nodes, and then its outputs and mutations.
#include "compiler/frontends/pt2/importer.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <utility>

#include "compiler/frontends/pt2/alternatives.h"
#include "compiler/frontends/pt2/file/sample_inputs.h"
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
    add_user_inputs(warn);
    add_weights();
    const auto originals = storages();
    std::vector<GraphOutput> intermediates;
    ShortSizes short_sizes(archive_.manifest().is_exact);
    Interpreter interpreter(program_.graph, survey_, builder_, symbols_, short_sizes);
    if (options_.returns_intermediates) interpreter.note_tensors_in(intermediates);
    const Slots outputs = interpreter.run(inputs_);
    if (outputs.size() != program_.output_roles.size()) throw UserError("the graph's outputs are nested");
    add_outputs(outputs);
    graph_.outputs.insert(graph_.outputs.end(), intermediates.begin(), intermediates.end());
    apply_mutation_outputs(outputs);
    for (const auto& [original, storage] : originals) {
      storage->require_no_missed_write();
      if (storage->base.id() == original) continue;
      INGOT_ASSERT(graph_[original].is<prim::Input>() || graph_[original].is<prim::State>());
      graph_.mutations.push_back({original, storage->base.id()});
    }
  }

 private:
  void add_user_inputs(const Warn& warn) {
    const Slots slots = declare_inputs(program_, archive_.manifest().is_exact, builder_, symbols_);
    add_guards(program_, slots, builder_);
    guard_repeated_inputs(slots, warn);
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

  void guard_repeated_inputs(const Slots& slots, const Warn& warn) {
    const auto arguments = program_.user_inputs();
    const auto name_of = [&](const Argument* input) { return input->as<Reference>()->name; };
    const auto is_unread = [&](const Argument* input) {
      return program_.graph.meta_of(*input) != nullptr &&
             !survey_.of(program_.graph).used_names.contains(name_of(input));
    };
    if (archive_.manifest().is_exact || std::ranges::none_of(arguments, is_unread)) return;
    const std::set<size_t> written = written_inputs(program_, survey_);
    const auto is_written = [&](const Argument* input) {
      return written.contains(input - program_.graph.inputs.data());
    };
    for (const auto& [first, second] : repeated_sample_inputs(archive_, program_)) {
      const std::array both{arguments[first], arguments[second]};
      const std::string names =
          fmt::format("{} and {}", printable(name_of(both[0])), printable(name_of(both[1])));
      if (std::ranges::any_of(both, is_written)) {
        throw UserError(
            "{} were one tensor in the export example, which the program writes. Export with ingot.export",
            names);
      }
      require_equal_inputs(std::get<Alias>(slots[first]), std::get<Alias>(slots[second]), names);
      warn(names +
           " were one tensor in the export example, so calls where they differ are refused. ingot.export "
           "tells them apart");
    }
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
      // Or the one under which another program writes it.
      const auto shared = options_.shared_state.find(role.target);
      const auto shared_as =
          shared == options_.shared_state.end() ? std::nullopt : std::optional(shared->second);
      const bool is_written = written.contains(i) || shared_as;
      if (!is_used && !is_external && !is_written) continue;
      positions.push_back(i);
      uses.push_back({role.target, program_.graph.meta_of(input), is_written, is_external, shared_as});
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
    const auto leaves = leaves_of(program_.graph.outputs);
    size_t next = 0;
    graph_.results = build_tree(program_.results, [&](const std::string& key) {
      while (program_.output_roles[next].kind != Role::Kind::user) ++next;
      const size_t i = next++;
      if (std::holds_alternative<std::monostate>(outputs[i])) return constant_leaf(program_.graph.outputs[i]);
      const auto position = static_cast<int>(graph_.outputs.size());
      GraphOutput output{.name = output_name(printable(key))};
      if (const auto* alias = std::get_if<Alias>(&outputs[i])) output.node = alias->read().id();
      if (const auto* number = std::get_if<Expr>(&outputs[i])) output.scalar = *number;
      if (const TensorMeta* meta = program_.graph.meta_of(*leaves[i]))
        output.is_complex = is_complex(meta->supported_dtype());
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

Graph import_graph(Archive& archive, const ExportedProgram& program, const Warn& warn,
                   const ImportOptions& options) {
  Graph graph;
  graph.costs = options.costs;
  Importer(archive, program, options, graph).run(warn);
  if (!program.guards && has_dynamic_input(graph) && !options.trusts_unguarded) {
    throw UserError(
        "it has dynamic sizes and comes from PyTorch before 2.9, which does not save its guards, so sizes "
        "other than the example's may give wrong results. Export it with 2.9 or later or, if the model "
        "never branches on a size, compile it with --trust-unguarded");
  }
  return graph;
}

void summarise(const ExportedProgram& program, const ImportOptions& options,
               std::map<std::string, WeightSummary>& weights) {
  const std::set<size_t> written = written_inputs(program, Survey(program.graph, options.custom_operators));
  for (size_t i = 0; i < program.input_roles.size(); ++i) {
    const Role& role = program.input_roles[i];
    const TensorMeta* meta = program.graph.meta_of(program.graph.inputs[i]);
    if (role.kind != Role::Kind::weight || meta == nullptr) continue;
    const std::string type = fmt::format("{}[{}]", meta->dtype, fmt::join(example_layout(*meta).sizes, ", "));
    WeightSummary& summary =
        weights.try_emplace(role.target, WeightSummary{role.target, type, false}).first->second;
    summary.is_written = summary.is_written || written.contains(i);
  }
}

std::vector<WeightSummary> summarise_all(Archive& archive, const ExportedProgram& first,
                                         const ImportOptions& options) {
  std::map<std::string, WeightSummary> weights;
  summarise(first, options, weights);
  for (size_t i = 0; i < archive.manifest().alternatives.size(); ++i) {
    const ExportedProgram program = archive.alternative(i)->program();
    try {
      summarise(program, options, weights);
    } catch (const UserError&) {  // NOLINT(bugprone-empty-catch): importing it says why it is left out.
    }
  }
  std::vector<WeightSummary> all;
  all.reserve(weights.size());
  for (const auto& entry : weights) all.push_back(entry.second);
  return all;
}

// The fixed sizes of an alternative's inputs are what users know it by.
std::string describe_inputs(const ExportedProgram& program) {
  std::vector<std::string> inputs;
  for (const Argument* input : program.user_inputs()) {
    if (const TensorMeta* meta = program.graph.meta_of(*input)) {
      inputs.push_back(fmt::format("{}[{}]", printable(input->as<Reference>()->name),
                                   fmt::join(example_layout(*meta).sizes, ", ")));
    }
  }
  return fmt::format("{}", fmt::join(inputs, ", "));
}

}  // namespace

std::vector<Graph> import_programs(const std::string& path, const Warn& warn, const ImportOptions& options) {
  return read_archive(path, [&](Archive& archive, const ExportedProgram& first) {
    // Intermediates differ from program to program.
    const size_t count = options.returns_intermediates ? 0 : archive.manifest().alternatives.size();
    ImportOptions sharing = options;
    for (const WeightSummary& weight :
         count > 0 ? summarise_all(archive, first, options) : std::vector<WeightSummary>()) {
      if (weight.is_written) sharing.shared_state.try_emplace(weight.name, weight.name);
    }
    std::vector<Graph> graphs;
    graphs.push_back(import_graph(archive, first, warn, sharing));
    for (size_t i = 0; i < count; ++i) {
      const auto alternative = archive.alternative(i);
      const ExportedProgram program = alternative->program();
      try {
        Graph graph = import_graph(*alternative, program, warn, sharing);
        require_same_interface(graphs[0], graph);
        graphs.push_back(std::move(graph));
      } catch (const UserError& error) {
        warn(fmt::format("calls like ({}) are refused, since the program for them cannot be used: {}",
                         describe_inputs(program), error.what()));
      }
    }
    return graphs;
  });
}

WeightSummaries summarise_weights(const std::string& path, const ImportOptions& options) {
  return read_archive(path, [&](Archive& archive, const ExportedProgram& program) {
    return WeightSummaries{summarise_all(archive, program, options), archive.manifest().state_names};
  });
}

}  // namespace ingot::pt2
