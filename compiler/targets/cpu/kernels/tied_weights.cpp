// A language model's head and embedding often share one matrix. The lookups then read panels like the head's,
// and the preparation keeps equal ones once.
#include <algorithm>
#include <set>

#include "compiler/graph/compose.h"
#include "compiler/ops/composites/matmul.h"
#include "compiler/passes/passes.h"
#include "compiler/passes/quantised/values.h"
#include "compiler/targets/cpu/kernels/list.h"
#include "compiler/targets/cpu/kernels/panels.h"

namespace ingot::codegen::cpu {
namespace {

using Formulas = std::set<Expr, ExprOrder>;

// The element of each matrix of weights that a product reads, at axes_of([depth, columns]).
Formulas find_multiplied(const Graph& graph, const std::vector<bool>& is_static) {
  Formulas weights;
  for (const NodeId id : all_nodes(graph, graph.body)) {
    if (is_static[id] || operation_of<Matmul>(graph[id]) == nullptr) continue;
    const NodeId right = whole_operands_of(graph[id])[Matmul::right];
    const Node& matrix = graph[right];
    if (is_static[right] && matrix.shape.size() == 2 && compute_type(matrix.dtype) == DType::f32 &&
        product(matrix.shape).range().low >= small_table)
      weights.insert(through_maps(graph, load(right, matrix.dtype, axes_of(matrix.shape))));
  }
  return weights;
}

}  // namespace

void read_tied_weights_packed(Graph& graph) {
  const std::vector<bool> is_static = find_static_nodes(graph);
  const Formulas multiplied = find_multiplied(graph, is_static);
  if (multiplied.empty()) return;
  replace_nodes(graph, [&](Tensor x) -> std::optional<Tensor> {
    const auto* map = x.node().as<prim::Map>();
    if (map == nullptr || is_static[x.id()] || map->value.op() != Op::load) return std::nullopt;
    const Expr lookup = map->value;
    const Tensor table = x.builder().tensor(lookup.source());
    if (!is_static[table.id()] || table.rank() != 2 || !lookup.subscripts()[0].has_load() ||
        !lookup.mask().is_true())
      return std::nullopt;
    const Index axes = axes_of({table.size(1), table.size(0)});
    if (!multiplied.contains(through_maps(graph, table.at({axes[1], axes[0]})))) return std::nullopt;
    const Coding coding = read_coding(transpose(table, 0, 1));
    if (coding.order) return std::nullopt;
    const Expr value = Panels(x.builder(), coding).at(lookup.subscripts()[1], lookup.subscripts()[0]);
    return x.builder().map(
        x.shape(), [&](const Index& i) { return cast(substitute(value, axes_of(x.shape()), i), x.dtype()); });
  });
  remove_dead_code(graph);
}

}  // namespace ingot::codegen::cpu
