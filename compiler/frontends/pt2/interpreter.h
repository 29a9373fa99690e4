// Runs an exported graph's nodes on the builder.
#pragma once

#include "compiler/frontends/pt2/aliasing.h"
#include "compiler/frontends/pt2/importer.h"
#include "compiler/frontends/pt2/sizes/short_sizes.h"
#include "compiler/frontends/pt2/sizes/squeezed_axes.h"
#include "compiler/frontends/pt2/sizes/symbols.h"
#include "compiler/frontends/pt2/survey.h"

namespace ingot::pt2 {

// One activation of one graph.
class Interpreter {
 public:
  Interpreter(const ExportedGraph& graph, const Survey& survey, Builder& builder, Symbols symbols,
              ShortSizes& short_sizes, bool is_autocast = false)
      : graph_(graph),
        survey_(survey),
        builder_(builder),
        symbols_(std::move(symbols)),
        short_sizes_(short_sizes),
        is_autocast_(is_autocast),
        squeezed_axes_(builder) {}

  // Gives a slot for each leaf of the graph's outputs.
  Slots run(const Slots& inputs);

  // Makes `run` list each tensor that this graph's own nodes give.
  void note_tensors_in(std::vector<GraphOutput>& tensors) { noted_ = &tensors; }

  // For control flow.

  const ExportedGraph& graph() const { return graph_; }
  const Survey& survey() const { return survey_; }
  Builder& builder() const { return builder_; }
  const Symbols& symbols() const { return symbols_; }
  Slot slot_of(const Argument& argument) const;
  Slots run_subgraph(const ExportedGraph& graph, const Slots& inputs,
                     std::optional<bool> is_autocast = {}) const;

 private:
  void run_node(const ExportedNode& node);
  Slots results_of(const ExportedNode& node);
  Slots call_operator(const ExportedNode& node, const aten::Operator& op);
  Slots pure_results(const ExportedNode& node, const aten::Operator& op,
                     const std::vector<aten::Value>& values) const;
  Alias new_storage(const ExportedNode& node, const aten::Operator& op, Tensor value,
                    const Argument& output) const;
  Slots write_results(const ExportedNode& node, const aten::Operator& op,
                      const std::vector<aten::Value>& values);
  Slots run_vmap_step(const ExportedNode& node, VmapStep step);
  Expr call_number_function(const ExportedNode& node, const NumberFunction& function);
  aten::Value value_of(const Argument& argument) const;
  Alias alias_of(const Argument& argument) const;
  void bind_results(const ExportedNode& node, const Slots& results);
  void check_result(const TensorMeta& meta, Tensor result);

  const ExportedGraph& graph_;
  const Survey& survey_;
  Builder& builder_;
  Symbols symbols_;  // A copy, since what a subgraph learns is not valid after it.
  ShortSizes& short_sizes_;
  bool is_autocast_;
  std::vector<GraphOutput>* noted_ = nullptr;
  VmapLevels vmap_;
  SqueezedAxes squeezed_axes_;
  std::unordered_map<std::string_view, Slot> slots_;
};

// The results of a higher-order operator.
Slots run_control(Control control, const ExportedNode& node, const Interpreter& outer);

Slots call_custom_operator(const CustomOperator& custom, const ExportedNode& node,
                           const Interpreter& interpreter);

}  // namespace ingot::pt2
