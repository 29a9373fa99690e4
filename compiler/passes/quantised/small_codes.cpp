// Packs tables of 4-bit codes that come with a byte for each, such as a quantised embedding's.
#include "compiler/graph/compose.h"
#include "compiler/passes/passes.h"
#include "compiler/passes/quantised/values.h"

namespace ingot {
namespace {

// By NodeId, the weights that calls read, and only element by element.
std::vector<bool> find_loaded_weights(const Graph& graph) {
  const std::vector<bool> is_prepared = find_prepared_nodes(graph);
  const std::vector<NodeId> nodes = all_nodes(graph, graph.body);
  std::vector<bool> is_loaded(graph.nodes.size());
  for (const NodeId id : nodes) {
    if (is_prepared[id]) continue;
    for (const NodeId operand : operands_of(graph[id]))
      is_loaded[operand] = is_prepared[operand] || graph[operand].is<prim::Constant>();
  }
  for (const NodeId id : nodes) {
    for (const NodeId operand : whole_operands_of(graph[id])) is_loaded[operand] = false;
  }
  return is_loaded;
}

// A run of bytes holds as many codes in its lower halves, and the next as many in the upper ones, so that a
// vector of codes is one load.
Tensor through_nibbles(Tensor codes, int64_t lowest) {
  constexpr int64_t usual_run = 16;
  const int last = codes.rank() - 1;
  const Expr half = codes.size(last) / 2, run = (half % usual_run).is(0) ? Expr(usual_run) : half;
  Builder& builder = codes.builder();
  const Tensor packed = stored(builder.map(with(codes.shape(), last, half), [&](const Index& i) {
    const auto code = [&](Expr skipped) {
      return cast(codes.at(with(i, last, i[last] / run * 2 * run + i[last] % run + skipped)) - lowest,
                  DType::u8);
    };
    return code(0) + code(run) * 16;
  }));
  return builder.map(codes.shape(), [&](const Index& i) {
    const Expr pair = packed.at(with(i, last, i[last] / (2 * run) * run + i[last] % run));
    const Expr shift = cast(i[last] / run % 2 * 4, DType::u8);
    return cast(apply(Op::shift_right, {pair, shift}) & 15, codes.dtype()) + lowest;
  });
}

}  // namespace

void pack_small_codes(Graph& graph) {
  const std::vector<bool> is_loaded = find_loaded_weights(graph);
  replace_nodes(graph, [&](Tensor x) -> std::optional<Tensor> {
    if (!is_loaded[x.id()] || !is_integer(x.dtype()) || bit_width(x.dtype()) != 8 ||
        x.numel().range().low <= small_table)
      return std::nullopt;
    const Interval range = range_by_value(graph, through_maps(graph, x.at(axes_of(x.shape()))));
    if (!spans_at_most(range, 16)) return std::nullopt;
    const Tensor codes = x.builder().append(x.node().primitive, x.shape(), x.dtype());
    if ((x.size(-1) % 2).is(0)) return through_nibbles(codes, range.low);
    const Tensor even = pad(reshape(codes, {x.numel()}), {0}, {x.numel() % 2}, integer(range.low, x.dtype()));
    return reshape(slice(through_nibbles(even, range.low), 0, 0, x.numel()), x.shape());
  });
}

}  // namespace ingot
