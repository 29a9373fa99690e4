// Joins the products of one matrix with several weights, such as attention's three projections, into one.
#include <algorithm>
#include <map>

#include "compiler/graph/compose.h"
#include "compiler/ops/composites/matmul.h"
#include "compiler/passes/passes.h"
#include "compiler/passes/quantised/coding.h"

namespace ingot {
namespace {

// A product with a constant matrix, and the map that adds a constant vector to its rows, if there is one.
struct Sibling {
  NodeId product;
  Expr weight;    // At axes_of([depth, columns]).
  Expr own_bias;  // The product's operand, at axes_of([columns]), or null.
  NodeId sum = -1;
  Index read = {};  // Where `sum` reads the product.
  NodeId bias = -1;
  Expr first_column = 0;
};

struct Joined {
  std::vector<Sibling> siblings;
  std::optional<Tensor> product, sum;
};

Expr through_views(const Graph& graph, Expr read) {
  while (read.op() == Op::load && is_view(graph[read.source()])) {
    const Node& view = graph[read.source()];
    read = substitute(view.as<prim::Map>()->value, axes_of(view.shape), read.subscripts());
  }
  return read;
}

Expr without_cast(Expr value) { return value.op() == Op::cast ? value.operand(0) : value; }

bool is_constant_load(const Graph& graph, Expr read) {
  return read.op() == Op::load && read.mask().is_true() && graph[read.source()].is<prim::Constant>() &&
         collect(read, Op::load).size() == 1 && collect(read, Op::symbol).empty();
}

class Joiner {
 public:
  Joiner(Graph& graph, const std::vector<bool>& is_static) : graph_(graph), is_static_(is_static) {
    for (const NodeId id : graph.body.nodes) {
      note_product(id);
      note_sum(id);
    }
  }

  std::optional<Tensor> operator()(Tensor x) {
    const auto member = members_.find(x.id());
    if (member == members_.end()) return std::nullopt;
    const auto& [family, position] = member->second;
    Joined& joined = joins_.at(family);
    if (joined.siblings.size() < 2) return std::nullopt;
    if (!joined.product) join(x.builder().tensor(family.first), joined);
    const Sibling& sibling = joined.siblings[position];
    if (x.id() == sibling.product)
      return slice(sibling.sum < 0 ? *joined.sum : *joined.product, 1, sibling.first_column, x.size(1));
    return view(*joined.sum, x.shape(), [&](const Index& i) {
      return Index{substitute(sibling.read[0], axes_of(x.shape()), i),
                   substitute(sibling.read[1], axes_of(x.shape()), i) + sibling.first_column};
    });
  }

 private:
  using Format = std::vector<int64_t>;
  using Family = std::pair<NodeId, Format>;  // Of the products of one left operand.

  // Only weights of one format can be joined without widening them.
  std::optional<Format> format_of(NodeId weights) const {
    Block unused;
    Builder builder(graph_);
    std::optional<Format> format;
    builder.build_into(unused, [&] {
      const Coding coding = read_coding(builder.tensor(weights));
      if (coding.order || coding.table) return;
      Format parts{coding.bits, coding.group};
      for (const Expr part : {coding.code, coding.zero, coding.scale, coding.offset, coding.column_scale})
        parts.push_back(part.is_null() ? -1 : static_cast<int64_t>(part.dtype()));
      format = parts;
    });
    return format;
  }

  void note_product(NodeId id) {
    const Node& node = graph_[id];
    // A product of weights alone may be what its sibling multiplies.
    if (operation_of<Matmul>(node) == nullptr || node.shape.size() != 2 || is_static_[id]) return;
    const std::vector<NodeId> operands = whole_operands_of(node);
    const auto element_of = [&](NodeId operand) {
      return through_views(graph_, load(operand, graph_[operand].dtype, axes_of(graph_[operand].shape)));
    };
    const Node& right = graph_[operands[Matmul::right]];
    const Expr weight = element_of(operands[Matmul::right]);
    const Expr bias = operands.size() > Matmul::bias ? element_of(operands[Matmul::bias]) : Expr();
    if (!is_static_[operands[Matmul::right]] || product(right.shape).is(0) ||
        (!bias.is_null() && !is_constant_load(graph_, bias)))
      return;
    auto format = format_of(operands[Matmul::right]);
    if (!format) return;
    format->push_back(static_cast<int64_t>(rounding_of(node, right.dtype)));
    const Family family{operands[Matmul::left], *format};
    std::vector<Sibling>& siblings = joins_[family].siblings;
    members_[id] = {family, siblings.size()};
    siblings.push_back({id, weight, bias});
  }

  void note_sum(NodeId id) {
    const auto* map = graph_[id].as<prim::Map>();
    if (map == nullptr || !is_float(graph_[id].dtype)) return;
    const Expr sum = without_cast(map->value);
    if (sum.op() != Op::add || sum.dtype() != compute_type(graph_[id].dtype)) return;
    for (const int side : {0, 1}) {
      const Expr read = through_views(graph_, without_cast(sum.operand(side)));
      const Expr bias = through_views(graph_, without_cast(sum.operand(1 - side)));
      if (read.op() != Op::load || !read.mask().is_true() || !members_.contains(read.source()) ||
          !is_constant_load(graph_, bias))
        continue;
      if (read.dtype() != graph_[id].dtype || bias.dtype() != read.dtype()) continue;
      const auto [family, position] = members_.at(read.source());
      Sibling& sibling = joins_.at(family).siblings[position];
      if (sibling.product != read.source() || sibling.sum >= 0 ||
          !same(bias.subscripts(), read.subscripts().subspan(1)))
        continue;
      sibling.sum = id;
      sibling.read.assign(read.subscripts().begin(), read.subscripts().end());
      sibling.bias = bias.source();
      members_[id] = {family, position};
    }
  }

  static void join(Tensor left, Joined& joined) {
    Builder& builder = left.builder();
    Tensors weights;
    Tensors own_biases, biases;
    const Tensor first = builder.tensor(joined.siblings[0].product);
    const Rounding rounding = rounding_of(first.node(), left.dtype());
    Expr columns = 0;
    for (Sibling& sibling : joined.siblings) {
      const Shape shape{left.size(1), builder.tensor(sibling.product).size(1)};
      weights.push_back(
          builder.map(shape, [&](const Index& i) { return substitute(sibling.weight, axes_of(shape), i); }));
      own_biases.push_back(builder.map({shape[1]}, [&](const Index&) {
        return sibling.own_bias.is_null() ? integer(0, left.dtype()) : sibling.own_bias;
      }));
      biases.push_back(builder.map({shape[1]}, [&](const Index& i) {
        return sibling.sum < 0 ? integer(0, first.dtype()) : builder.tensor(sibling.bias).at(i);
      }));
      sibling.first_column = columns;
      columns = columns + shape[1];
    }
    const Tensor right = concatenate(weights, 1);
    const bool has_own_bias = std::ranges::any_of(
        joined.siblings, [](const Sibling& sibling) { return !sibling.own_bias.is_null(); });
    joined.product = has_own_bias ? matmul_with_bias(left, right, concatenate(own_biases, 0))
                                  : batched_matmul(left, right, rounding);
    const bool has_bias =
        std::ranges::any_of(joined.siblings, [](const Sibling& sibling) { return sibling.sum >= 0; });
    joined.sum = has_bias ? *joined.product + concatenate(biases, 0) : *joined.product;
  }

  Graph& graph_;
  const std::vector<bool>& is_static_;
  std::map<Family, Joined> joins_;
  std::map<NodeId, std::pair<Family, size_t>> members_;  // Of each product and sum, with its place.
};

}  // namespace

void join_sibling_products(Graph& graph) {
  // The joined product stands where the first did, and needs the later ones' weights there.
  const std::vector<bool> is_static = find_static_nodes(graph);
  std::ranges::stable_partition(graph.body.nodes, [&](NodeId id) { return is_static[id]; });
  replace_nodes(graph, Joiner(graph, is_static));
  remove_dead_code(graph);
}

}  // namespace ingot
