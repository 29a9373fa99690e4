// A first look at the whole program, before anything is built: which nodes matter, which inputs they write
// to, and whether every operator is supported.
#pragma once

#include <set>
#include <unordered_set>

#include "compiler/frontends/aten/registry.h"
#include "compiler/frontends/pt2/file/exported.h"
#include "compiler/frontends/pt2/vmap.h"

namespace ingot::pt2 {

enum class Control : uint8_t { cond, while_loop, scan, associative_scan, map, region, autocast };

// A function of Python numbers, by its name for `call_python`.
struct NumberFunction {
  std::string name;
};

// An operator that the library's host supplies.
struct CustomOperator {
  std::string name;
};

// What a node's target is. Nothing, if it is not supported.
using Target =
    std::variant<std::monostate, aten::Operator, NumberFunction, Control, VmapStep, CustomOperator>;

// The parts of a higher-order operator's node.
std::vector<const ExportedGraph*> subgraphs_of(const ExportedNode& node);
std::vector<const Argument*> operands_of(const ExportedNode& node);  // What its subgraphs' inputs stand for.

struct GraphSurvey {
  std::vector<const ExportedNode*> live_nodes;  // Those with an effect or a used result, in order.
  std::unordered_set<std::string_view> used_names;
  std::unordered_set<std::string_view> operand_names;  // Those that a node uses, and not just the outputs.
  std::set<size_t> written_inputs;
  std::map<size_t, size_t> input_behind_output;  // For outputs that are views of inputs.
  bool has_effect = false;
};

class Survey {
 public:
  // Throws one UserError that lists every unsupported operator.
  Survey(const ExportedGraph& graph, std::vector<std::string> custom_operators);

  const GraphSurvey& of(const ExportedGraph& graph) const { return graphs_.at(&graph); }
  const Target& target_of(const ExportedNode& node) const { return targets_.at(node.target); }

 private:
  void survey(const ExportedGraph& graph);
  bool has_effect(const ExportedNode& node) const;
  void find_live_nodes(const ExportedGraph& graph, GraphSurvey& result) const;
  void find_writes(const ExportedGraph& graph, GraphSurvey& result) const;
  void find_unsupported(const ExportedGraph& graph,
                        std::map<std::string, std::vector<const ExportedNode*>>& uses) const;

  std::vector<std::string> custom_operators_;
  std::unordered_map<std::string_view, Target> targets_;
  std::unordered_map<const ExportedGraph*, GraphSurvey> graphs_;
};

}  // namespace ingot::pt2
