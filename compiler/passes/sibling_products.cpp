// Joins the products of one matrix with several weights, such as attention's three projections, into one.
#include <algorithm>
#include <map>

#include "compiler/graph/compose.h"
#include "compiler/passes/passes.h"

namespace ingot {
namespace {

// A product with a constant matrix, and the map that adds a constant vector to its rows, if there is one.
struct Sibling {
  NodeId product;
  Expr weight;  // At axes_of([depth, columns]).
  NodeId sum = -1;
  Index read = {};  // Where `sum` reads the product.
  NodeId bias = -1;
  Expr first_column = 0;
};

struct Family {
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
  explicit Joiner(Graph& graph) : graph_(graph) {
    for (const NodeId id : graph.body.nodes) {
      note_product(id);
      note_sum(id);
    }
  }

  std::optional<Tensor> operator()(Tensor x) {
    const auto member = members_.find(x.id());
    if (member == members_.end()) return std::nullopt;
    const auto [left, position] = member->second;
    Family& family = families_.at(left);
    if (family.siblings.size() < 2) return std::nullopt;
    if (!family.product) join(x.builder().tensor(left), family);
    const Sibling& sibling = family.siblings[position];
    if (x.id() == sibling.product)
      return slice(sibling.sum < 0 ? *family.sum : *family.product, 1, sibling.first_column, x.size(1));
    return view(*family.sum, x.shape(), [&](const Index& i) {
      return Index{substitute(sibling.read[0], axes_of(x.shape()), i),
                   substitute(sibling.read[1], axes_of(x.shape()), i) + sibling.first_column};
    });
  }

 private:
  void note_product(NodeId id) {
    const auto* matmul = graph_[id].as<prim::Matmul>();
    if (matmul == nullptr || graph_[id].shape.size() != 2) return;
    const Node& right = graph_[matmul->right];
    const Expr weight = through_views(graph_, load(matmul->right, right.dtype, axes_of(right.shape)));
    if (!is_constant_load(graph_, weight) || !std::ranges::all_of(right.shape, &Expr::is_constant)) return;
    std::vector<Sibling>& siblings = families_[matmul->left].siblings;
    members_[id] = {matmul->left, siblings.size()};
    siblings.push_back({id, weight});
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
      const auto [left, position] = members_.at(read.source());
      Sibling& sibling = families_.at(left).siblings[position];
      if (sibling.product != read.source() || sibling.sum >= 0 ||
          !same(bias.subscripts(), read.subscripts().subspan(1)))
        continue;
      sibling.sum = id;
      sibling.read.assign(read.subscripts().begin(), read.subscripts().end());
      sibling.bias = bias.source();
      members_[id] = {left, position};
    }
  }

  static void join(Tensor left, Family& family) {
    Builder& builder = left.builder();
    Tensors weights;
    Tensors biases;
    Expr columns = 0;
    for (Sibling& sibling : family.siblings) {
      const Shape shape{left.size(1), builder.tensor(sibling.product).size(1)};
      weights.push_back(
          builder.map(shape, [&](const Index& i) { return substitute(sibling.weight, axes_of(shape), i); }));
      biases.push_back(builder.map({shape[1]}, [&](const Index& i) {
        return sibling.sum < 0 ? integer(0, left.dtype()) : builder.tensor(sibling.bias).at(i);
      }));
      sibling.first_column = columns;
      columns = columns + shape[1];
    }
    family.product = builder.matmul(left, concatenate(weights, 1));
    const bool has_bias =
        std::ranges::any_of(family.siblings, [](const Sibling& sibling) { return sibling.sum >= 0; });
    family.sum = has_bias ? *family.product + concatenate(biases, 0) : *family.product;
  }

  const Graph& graph_;
  std::map<NodeId, Family> families_;                    // By the left operand.
  std::map<NodeId, std::pair<NodeId, size_t>> members_;  // The family and place of each product and sum.
};

}  // namespace

void join_sibling_products(Graph& graph) {
  // The joined product stands where the first did, and needs the later ones' constants there.
  std::vector<NodeId> constants;
  std::vector<NodeId> others;
  for (const NodeId id : graph.body.nodes)
    (graph[id].is<prim::Constant>() ? constants : others).push_back(id);
  constants.insert(constants.end(), others.begin(), others.end());
  graph.body.nodes = std::move(constants);
  replace_nodes(graph, Joiner(graph));
  remove_dead_code(graph);
}

}  // namespace ingot
