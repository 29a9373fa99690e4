// Quantises a float model's weights: to the nearest level, symmetrically, by groups along the depth.
#include <map>

#include "compiler/ops/composites/matmul.h"
#include "compiler/ops/quantisation/affine.h"
#include "compiler/passes/passes.h"
#include "compiler/passes/quantised/affine_form.h"
#include "compiler/passes/quantised/values.h"

namespace ingot {
namespace {

// The constant matrices to quantise, each with the axis that its groups lie along.
std::map<NodeId, int> find_weights(const Graph& graph) {
  std::map<NodeId, int> weights;
  const auto note = [&](Expr read, Expr along) {
    if (read.op() != Op::load || !graph[read.source()].is<prim::Constant>() ||
        read.subscripts().size() != 2 || !is_float(read.dtype()) || is_float8(read.dtype()))
      return;
    for (const int axis : {0, 1}) {
      const Expr size = graph[read.source()].shape[axis];
      if (same(read.subscripts()[axis], along) && (size % quantised_group).is(0) && !size.is(0))
        weights.emplace(read.source(), axis);
    }
  };
  for (const NodeId id : all_nodes(graph, graph.body)) {
    const Node& node = graph[id];
    if (operation_of<Matmul>(node) != nullptr) {
      const NodeId right = whole_operands_of(node)[Matmul::right];
      const Index axes = axes_of(graph[right].shape);
      note(narrowest(through_maps(graph, load(right, graph[right].dtype, axes))), axes[axes.size() - 2]);
    } else if (const auto* map = node.as<prim::Map>();
               map && node.origin->operation == "embedding" && !node.shape.empty()) {
      note(map->value, axes_of(node.shape).back());
    }
  }
  return weights;
}

}  // namespace

void quantise_weights(Graph& graph, int bits) {
  const std::map<NodeId, int> weights = find_weights(graph);
  const Levels levels{-(int64_t{1} << (bits - 1)), (int64_t{1} << (bits - 1)) - 1};
  replace_nodes(graph, [&](Tensor x) -> std::optional<Tensor> {
    const auto found = weights.find(x.id());
    if (found == weights.end()) return std::nullopt;
    const Tensor original = x.builder().append(x.node().primitive, x.shape(), x.dtype());
    const Shape block = with({1, 1}, found->second, quantised_group);
    const BlockScales affine{
        choose_affine(original, block, Mapping::symmetric, levels, smallest_normal(x.dtype())).scale, {}};
    // The bounds are for range analysis, which knows nothing of floats.
    const Tensor codes = elementwise(quantise(original, block, affine, levels, DType::i8),
                                     [&](Expr code) { return min(max(code, levels.low), levels.high); });
    return dequantise(codes, block, affine, x.dtype());
  });
}

}  // namespace ingot
