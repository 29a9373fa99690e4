// Finds attention that a model spells out as two products around a softmax, and makes it one operation.
// Whatever the model does to the products on their way to the softmax becomes the score's formula.
#include <algorithm>
#include <map>
#include <set>

#include "compiler/graph/compose.h"
#include "compiler/graph/expander.h"
#include "compiler/ops/composites/attention.h"
#include "compiler/ops/composites/matmul.h"
#include "compiler/passes/passes.h"

namespace ingot {
namespace {

Expr without_float_casts(Expr value) {
  while (value.op() == Op::cast && is_float(value.operand(0).dtype())) value = value.operand(0);
  return value;
}

// Writes a score in terms of `scaled_product()`, in float32.
//
// Factors that the host knows move inwards, until they are the scale. Roundings to 16 bits are dropped, but
// for those of sums, by which a large bias absorbs the product.
class ScoreFormula {
 public:
  explicit ScoreFormula(Expr product) : product_(product) {}

  // Whether a kernel can compute it for each product.
  bool suits(Expr score) const {
    constexpr int most_operations = 48;
    int operations = 0;
    bool is_plain = true;
    visit(score, [&](Expr part) {
      if (same(part, product_) || !contains(part, product_)) return;
      operations += part.op() == Op::cast ? 0 : 1;
      is_plain &= part.op() != Op::load && part.op() != Op::bit_cast &&
                  (compute_type(part.dtype()) == DType::f32 || part.dtype() == DType::boolean);
    });
    return is_plain && operations <= most_operations;
  }

  // The formula and the scale.
  std::pair<Expr, Expr> of(Expr score) {
    const Expr formula = scaled(score, one_);
    if (scales_.size() != 1) return {formula, one_};
    const Expr scale = *scales_.begin();
    return {substitute(formula, Exprs{scaled_product() * scale}, Exprs{scaled_product()}), scale};
  }

 private:
  static bool is_on_host(Expr value) { return !value.has_axis() && !value.has_load(); }

  Expr scaled(Expr value, Expr factor) {
    Expr& known = known_[{value.id(), factor.id()}];
    if (known.is_null()) known = rebuilt(value, factor);
    return known;
  }

  Expr rebuilt(Expr value, Expr factor) {
    if (!contains(value, product_)) return is_float(value.dtype()) ? cast(value, DType::f32) * factor : value;
    if (same(value, product_)) return scaled_product() * *scales_.insert(factor).first;
    const Expr first = value.operands().front();
    const Expr last = value.operands().back();
    const Op op = value.op();
    if (op == Op::cast && is_float(first.dtype())) {
      const bool rounds_sum = is_half(value.dtype()) && (first.op() == Op::add || first.op() == Op::sub);
      if (!rounds_sum) return scaled(first, factor);
      return cast(cast(scaled(first, one_), value.dtype()), DType::f32) * factor;
    }
    if (op == Op::mul && is_on_host(first)) return scaled(last, factor * first);
    if ((op == Op::mul || op == Op::div) && is_on_host(last)) return scaled(first, apply(op, {factor, last}));
    if (op == Op::select)
      return select(scaled(first, one_), scaled(value.operand(1), factor), scaled(last, factor));
    if (op == Op::add || op == Op::sub) return apply(op, {scaled(first, factor), scaled(last, factor)});
    if (op == Op::cast) return cast(scaled(first, one_), DType::f32) * factor;
    Exprs operands;
    for (const Expr operand : value.operands()) operands.push_back(scaled(operand, one_));
    const Expr result = apply(op, operands);
    return is_float(result.dtype()) ? result * factor : result;
  }

  Expr product_;
  Expr one_ = real(1, DType::f32);
  std::map<std::pair<uint32_t, uint32_t>, Expr> known_;
  std::set<Expr, ExprOrder> scales_;
};

// The operands' type, if the node is a matrix product without a bias.
std::optional<DType> plain_product_type(const Graph& graph, const Node& node) {
  if (operation_of<Matmul>(node) == nullptr) return std::nullopt;
  const std::vector<NodeId> operands = whole_operands_of(node);
  return operands.size() > Matmul::bias ? std::nullopt : std::optional(graph[operands[Matmul::left]].dtype);
}

using Readers = std::map<NodeId, std::vector<NodeId>>;

Readers readers_in(const Graph& graph) {
  constexpr NodeId caller = -1;
  Readers readers;
  for (const NodeId id : all_nodes(graph, graph.body)) {
    for (const NodeId operand : operands_of(graph[id])) readers[operand].push_back(id);
  }
  for (const GraphOutput& output : graph.outputs) readers[output.node].push_back(caller);
  for (const Mutation& mutation : graph.mutations) readers[mutation.value].push_back(caller);
  return readers;
}

// Looks at one product as if it were the weights times the values. Expressions are at the weights' axes.
class Matcher {
 public:
  Matcher(Tensor result, const Readers& readers)
      : builder_(result.builder()),
        graph_(builder_.graph()),
        readers_(readers),
        expander_(graph_),
        result_(result),
        weights_(Application(result).operand(Matmul::left)),
        values_(Application(result).operand(Matmul::right)),
        axes_(axes_of(weights_.shape())),
        query_axis_(axes_[axes_.size() - 2]),
        key_axis_(axes_.back()) {}

  std::optional<Tensor> run() {
    if (key_axis_.is_constant() || !find_softmax(expander_.expand(weights_.at(axes_)))) return std::nullopt;
    for (const Expr read : collect(score_, Op::load)) {
      if (is_queries_times_keys(read) && serves_only_the_result(read.source()) &&
          ScoreFormula(read).suits(score_))
        return rebuild(read);
    }
    return std::nullopt;
  }

 private:
  // Whether `read` is the fold of `term` over all keys.
  bool folds_keys(Expr read, Reducer reducer, Expr term) {
    if (read.op() != Op::load || !read.mask().is_true() || contains(read, key_axis_)) return false;
    const Node& node = graph_[read.source()];
    const auto* reduce = node.as<prim::Reduce>();
    if (reduce == nullptr || reduce->reducer != reducer || !same(reduce->extents, Shape{weights_.size(-1)}))
      return false;
    folds_.insert(read.source());
    const Index own =
        joined(axes_of(node.shape), axes_of(reduce->extents, static_cast<int>(node.shape.size())));
    const Index row(read.subscripts().begin(), read.subscripts().end());
    return same(expander_.expand(substitute(reduce->value, own, joined(row, {key_axis_}))), term);
  }

  bool find_softmax(Expr weight) {
    weight = without_float_casts(weight);
    if (weight.op() == Op::select && weight.operand(1).as_float() == 0 &&
        same(weight.operand(0), is_nan(weight.operand(2)))) {
      zeroes_nan_weights_ = true;
      weight = without_float_casts(weight.operand(2));
    }
    Expr sees_a_key;  // `run_decompositions()` spells out that a query without keys gives zeros.
    if (weight.op() == Op::select && !contains(weight.operand(0), key_axis_)) {
      const bool is_zero_first = weight.operand(1).as_float() == 0;
      if (!is_zero_first && weight.operand(2).as_float() != 0) return false;
      sees_a_key = is_zero_first ? !weight.operand(0) : weight.operand(0);
      weight = without_float_casts(weight.operand(is_zero_first ? 2 : 1));
    }
    if (weight.op() != Op::mul && weight.op() != Op::div) return false;
    const int side = weight.operand(0).op() == Op::exp ? 0 : 1;
    const Expr power = weight.operand(side);
    Expr total = weight.operand(1 - side);
    if (total.op() == Op::div) total = total.operand(1);
    if (power.op() != Op::exp || power.operand(0).op() != Op::sub || power.dtype() != DType::f32)
      return false;
    if (!same(weight, power * (1 / total)) && !same(weight, power / total)) return false;
    score_ = power.operand(0).operand(0);
    const Expr peak = power.operand(0).operand(1);
    if (!folds_keys(peak, Reducer::max, score_) || !folds_keys(total, Reducer::sum, power)) return false;
    rows_ = graph_[peak.source()].shape;
    is_zero_without_keys_ = !sees_a_key.is_null();
    return sees_a_key.is_null() ||
           folds_keys(sees_a_key, Reducer::max, !(score_ == lowest_value(DType::f32)));
  }

  bool is_queries_times_keys(Expr read) const {
    const Node& node = graph_[read.source()];
    if (plain_product_type(graph_, node) != result_.dtype() || !read.mask().is_true()) return false;
    const auto is_batch = [&](Expr subscript) {
      return !subscript.has_load() && !contains(subscript, key_axis_) &&
             (query_axis_.is_constant() || !contains(subscript, query_axis_));
    };
    return same(read.subscripts().last(2), Index{query_axis_, key_axis_}) &&
           std::ranges::all_of(read.subscripts().first(node.shape.size() - 2), is_batch);
  }

  // If the model also returns the weights, say, they would be computed twice.
  bool serves_only_the_result(NodeId id) const {
    if (!readers_.contains(id)) return false;
    return std::ranges::all_of(readers_.at(id), [&](NodeId reader) {
      const bool is_in_softmax = expander_.has_expanded(reader) || folds_.contains(reader);
      return reader == result_.id() || (is_in_softmax && serves_only_the_result(reader));
    });
  }

  // [batch, heads]. Products often see the two as one axis, where the softmax keeps them apart.
  Shape batch_and_heads() const {
    const Shape own(weights_.shape().begin(), weights_.shape().end() - 2);
    const bool is_alike = !rows_.empty() && same(product(rows_), product(own) * weights_.size(-2)) &&
                          same(rows_.back(), weights_.size(-2));
    const Shape sizes = is_alike ? Shape(rows_.begin(), rows_.end() - 1) : own;
    if (sizes.empty()) return {1, 1};
    return {product(std::span(sizes).first(sizes.size() - 1)), sizes.back()};
  }

  // `expr` at a batch, head, query and key.
  Expr at(Expr expr, const Index& place) const {
    const Expr matrix = flatten_index({place[0], place[1]}, batch_and_heads());
    const Index batch = unflatten_index(matrix, Shape(weights_.shape().begin(), weights_.shape().end() - 2));
    return substitute(expr, axes_, joined(batch, {place[2], place[3]}));
  }

  Tensor rebuild(Expr product) const {
    const Application factors(builder_.tensor(product.source()));
    const Tensor left = factors.operand(Matmul::left);
    const Tensor right = factors.operand(Matmul::right);
    const auto element = [&](Tensor matrices, const Index& place, Expr row, Expr column) {
      Index index;
      for (const Expr each : product.subscripts().first(left.rank() - 2)) index.push_back(at(each, place));
      return matrices.at(joined(index, {row, column}));
    };
    const Shape heads = batch_and_heads();
    const Tensor query = builder_.map(joined(heads, {weights_.size(-2), left.size(-1)}),
                                      [&](const Index& i) { return element(left, i, i[2], i[3]); });
    const Tensor key = builder_.map(joined(heads, {weights_.size(-1), left.size(-1)}),
                                    [&](const Index& i) { return element(right, i, i[3], i[2]); });
    const auto [formula, scale] = ScoreFormula(product).of(score_);
    AttentionProblem problem{.query = query,
                             .key = key,
                             .value = reshape(values_, joined(heads, {values_.size(-2), values_.size(-1)})),
                             .mask = {},
                             .scale = scale,
                             .rules = {.is_zero_without_keys = is_zero_without_keys_}};
    if (has_cache()) move_key_factor(problem);
    problem.formulas.score = at(formula, axes_of(problem.score_shape()));
    const Tensor result = attend(problem);
    return reshape(zeroes_nan_weights_ ? with_zero_for_nan_weights(result, problem.value) : result,
                   result_.shape());
  }

  // Whether the keys are likely to outnumber the queries.
  bool has_cache() const {
    const Expr queries = weights_.size(-2), keys = weights_.size(-1);
    return !same(queries, keys) && keys.range().high >= queries.range().high;
  }

  // Exporters scale the queries and the keys by the root of the scale, which would copy a whole cache.
  void move_key_factor(AttentionProblem& problem) const {
    const Index axes = axes_of(problem.key.shape());
    Expr element = problem.key.at(axes);
    while (element.op() == Op::load && element.mask().is_true() && graph_[element.source()].is<prim::Map>()) {
      const Node& map = graph_[element.source()];
      element = substitute(map.as<prim::Map>()->value, axes_of(map.shape), element.subscripts());
    }
    element = without_float_casts(element);
    if (element.op() != Op::mul) return;
    const Expr key = without_float_casts(element.operand(0));
    const Expr factor = Expander(graph_).expand(element.operand(1));
    constexpr double smallest_factor = 1.0 / 16;  // So the queries neither overflow nor vanish.
    const double size = factor.as_float().value_or(0);
    if (key.op() != Op::load || key.dtype() != problem.key.dtype() || !(size >= smallest_factor && size <= 1))
      return;
    problem.key = builder_.map(problem.key.shape(), [&](const Index& i) { return substitute(key, axes, i); });
    problem.query =
        elementwise(problem.query, [&](Expr q) { return cast(cast(q, factor.dtype()) * factor, q.dtype()); });
  }

  // A softmax is NaN for all of a row or none. Zero weights give 0, or NaN where a value is not finite.
  Tensor with_zero_for_nan_weights(Tensor result, Tensor values) const {
    const Tensor is_spoilt = reduce(Reducer::max, elementwise(result, is_nan), {2, 3}, KeepDim::no);
    const auto keys = [&](const Index& i) -> Shape {
      return {has_cache() ? select(is_spoilt.at({i[0], i[1]}), values.size(2), 0) : values.size(2)};
    };
    const Tensor unweighted = builder_.reduce_ragged(
        Reducer::sum, with(values.shape(), 2, 1), keys,
        [&](const Index& i, const Index& key) { return values.at(with(i, 2, key[0])) * 0; });
    return elementwise(result, unweighted,
                       [](Expr own, Expr zero) { return select(is_nan(own), zero, own); });
  }

  Builder& builder_;
  const Graph& graph_;
  const Readers& readers_;
  Expander expander_;
  Tensor result_, weights_, values_;
  Index axes_;
  Expr query_axis_, key_axis_;
  std::set<NodeId> folds_;
  Expr score_;
  Shape rows_;  // Of the softmax.
  bool is_zero_without_keys_ = false, zeroes_nan_weights_ = false;
};

}  // namespace

void recognise_attention(Graph& graph) {
  const Readers readers = readers_in(graph);
  replace_nodes(graph, [&](Tensor x) {
    const bool is_product = plain_product_type(graph, x.node()) == x.dtype();
    return is_product && compute_type(x.dtype()) == DType::f32 ? Matcher(x, readers).run() : std::nullopt;
  });
  remove_dead_code(graph);
}

}  // namespace ingot
