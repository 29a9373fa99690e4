// A language model's head and embedding often share one matrix. The lookups then read the head's packed form.
#include <algorithm>
#include <map>

#include "compiler/ops/composites/matmul.h"
#include "compiler/passes/passes.h"
#include "compiler/targets/cpu/kernels/list.h"
#include "compiler/targets/cpu/kernels/packing.h"
#include "kernels/cpu/packing.h"

namespace ingot::codegen::cpu {
namespace {

// The constant matrix whose rows are the columns of `packed`, which is [1, panels, depth, width].
std::optional<NodeId> matrix_behind(const Graph& graph, NodeId packed) {
  const Shape& panels = graph[packed].shape;
  if (panels.size() != 4) return std::nullopt;
  const Index i = axes_of(panels);
  Expr value = load(packed, graph[packed].dtype, i);
  while (const auto* map = graph[value.source()].as<prim::Map>()) {
    value = substitute(map->value, axes_of(graph[value.source()].shape), value.subscripts());
    if (value.op() == Op::select && value.operand(2).is_constant()) value = value.operand(1);  // The padding.
    if (value.op() != Op::load) return std::nullopt;
  }
  const Node& matrix = graph[value.source()];
  constexpr int64_t smallest_worthwhile = 1 << 16;
  const bool is_all_of_it =
      matrix.is<prim::Constant>() && same(value.subscripts(), Index{i[1] * panels[3] + i[3], i[2]}) &&
      same(matrix.shape[1], panels[2]) && (product(matrix.shape) >= smallest_worthwhile).is_true();
  return is_all_of_it ? std::optional(value.source()) : std::nullopt;
}

}  // namespace

void read_tied_weights_packed(Graph& graph) {
  const std::vector<bool> is_static = find_static_nodes(graph);
  std::map<NodeId, NodeId> packed_forms;  // Of the matrices that products read.
  for (const NodeId id : graph.body.nodes) {
    const auto* product = graph[id].as<prim::Composite>();
    if (product == nullptr || product->implementation != &packed_gemm()) continue;
    const NodeId panels = product->operands[Matmul::right];
    const auto matrix = matrix_behind(graph, panels);
    if (matrix && same(graph[*matrix].shape[0], graph[id].shape.back()))
      packed_forms.emplace(*matrix, panels);
  }

  bool has_changed = false;
  const auto read_packed = [&](Expr part) {
    const auto found = part.op() == Op::load ? packed_forms.find(part.source()) : packed_forms.end();
    if (found == packed_forms.end() || !part.subscripts()[0].has_load()) return part;
    using ingot::cpu::panel_width;
    const Expr row = part.subscripts()[0];
    has_changed = true;
    return load(found->second, part.dtype(),
                Index{0, row / panel_width, part.subscripts()[1], row % panel_width}, part.mask());
  };
  for (const NodeId id : graph.body.nodes) {
    auto* map = std::get_if<prim::Map>(&graph.nodes[id].primitive);
    if (map != nullptr && !is_static[id] && !is_view(graph[id]))
      map->value = rewrite_upward(map->value, read_packed);
  }
  if (!has_changed) return;
  // The packing has to come before the lookups now.
  std::vector<NodeId>& order = graph.body.nodes;
  std::vector<NodeId> rest = order;
  std::erase_if(order, [&](NodeId id) { return !is_static[id]; });
  std::ranges::copy_if(rest, std::back_inserter(order), [&](NodeId id) { return !is_static[id]; });
  remove_dead_code(graph);
}

}  // namespace ingot::codegen::cpu
