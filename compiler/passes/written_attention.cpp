// Finds attention that a model spells out as two products around a softmax, and makes it one primitive.
#include <algorithm>
#include <cmath>
#include <map>
#include <set>

#include "compiler/graph/compose.h"
#include "compiler/ops/composites/attention.h"
#include "compiler/ops/composites/matmul.h"
#include "compiler/passes/passes.h"

namespace ingot {
namespace {

// A product added to a score below this leaves it unchanged, so putting it in the product's place is adding.
constexpr double absorbing_score = -1e30;
// A key whose score is put below this has no weight, unless all keys' are.
constexpr double hiding_score = -1e9;

Expr without_float_casts(Expr value) {
  while (value.op() == Op::cast && is_float(value.operand(0).dtype())) value = value.operand(0);
  return value;
}

// scale * product + bias, in float32.
struct Affine {
  Expr scale = real(1, DType::f32);
  Expr bias = real(0, DType::f32);

  bool has_bias() const { return bias.as_float() != 0; }
};

// select(visible, score, fill), for a constant `fill`.
struct Masking {
  Expr visible;
  Expr score;
  double fill;
};

std::optional<Masking> masking_of(Expr score, Expr product) {
  if (score.op() != Op::select || contains(score.operand(0), product)) return std::nullopt;
  if (const auto fill = score.operand(2).as_float()) return {{score.operand(0), score.operand(1), *fill}};
  if (const auto fill = score.operand(1).as_float()) return {{!score.operand(0), score.operand(2), *fill}};
  return std::nullopt;
}

std::optional<Affine> affine_form(Expr score, Expr product) {
  score = without_float_casts(score);
  if (same(score, product)) return Affine{};
  if (compute_type(score.dtype()) != DType::f32) return std::nullopt;
  if (const auto masking = masking_of(score, product)) {
    auto form = masking->fill <= absorbing_score ? affine_form(masking->score, product) : std::nullopt;
    if (form) form->bias = select(masking->visible, form->bias, real(masking->fill, DType::f32));
    return form;
  }
  const Op op = score.op();
  if (op != Op::add && op != Op::mul && op != Op::sub && op != Op::div) return std::nullopt;
  const int side = (op == Op::add || op == Op::mul) && contains(score.operand(1), product) ? 1 : 0;
  const Expr other = cast(score.operand(1 - side), DType::f32);
  auto form = contains(other, product) ? std::nullopt : affine_form(score.operand(side), product);
  if (!form) return std::nullopt;
  const bool scales = op == Op::mul || op == Op::div;
  if (scales) form->scale = apply(op, {form->scale, other});
  if (!scales || form->has_bias()) form->bias = apply(op, {form->bias, other});
  return form;
}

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
        result_(result),
        weights_(Application(result).operand(Matmul::left)),
        values_(Application(result).operand(Matmul::right)),
        axes_(axes_of(weights_.shape())),
        query_axis_(axes_[axes_.size() - 2]),
        key_axis_(axes_.back()) {}

  std::optional<Tensor> run() {
    if (key_axis_.is_constant() || !find_softmax(expanded(weights_.at(axes_)))) return std::nullopt;
    for (const Expr read : collect(score_, Op::load)) {
      if (!is_queries_times_keys(read) || !serves_only_the_result(read.source())) continue;
      if (const auto attention = rebuild(read)) return attention;
    }
    return std::nullopt;
  }

 private:
  // With the elements of maps written out, as far back as scores can reasonably be.
  Expr expanded(Expr expr) {
    constexpr size_t most_maps = 128;
    return rewrite(expr, [&](Expr part) {
      if (part.op() != Op::load) return Expr();
      const Node& node = graph_[part.source()];
      if (!node.is<prim::Map>() || !part.mask().is_true()) return part;
      if (expansions_.size() >= most_maps && !expansions_.contains(part)) return part;
      seen_.insert(part.source());
      Expr& element = expansions_[part];
      if (element.is_null())
        element = expanded(substitute(node.as<prim::Map>()->value, axes_of(node.shape), part.subscripts()));
      return element;
    });
  }

  // Whether `read` is the fold of `term` over all keys.
  bool folds_keys(Expr read, Reducer reducer, Expr term) {
    if (read.op() != Op::load || !read.mask().is_true() || contains(read, key_axis_)) return false;
    const Node& node = graph_[read.source()];
    const auto* reduce = node.as<prim::Reduce>();
    if (reduce == nullptr || reduce->reducer != reducer || !same(reduce->extents, Shape{weights_.size(-1)}))
      return false;
    seen_.insert(read.source());
    const Index own =
        joined(axes_of(node.shape), axes_of(reduce->extents, static_cast<int>(node.shape.size())));
    const Index row(read.subscripts().begin(), read.subscripts().end());
    return same(expanded(substitute(reduce->value, own, joined(row, {key_axis_}))), term);
  }

  bool find_softmax(Expr weight) {
    weight = without_float_casts(weight);
    Expr sees_a_key;  // `run_decompositions()` spells out that a query without keys gives zeros.
    if (const auto masking = masking_of(weight, key_axis_); masking && masking->fill == 0) {
      sees_a_key = masking->visible;
      weight = without_float_casts(masking->score);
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
      return reader == result_.id() || (seen_.contains(reader) && serves_only_the_result(reader));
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

  // The mask with size 1 along each axis that it ignores.
  Tensor compact(Expr mask) const {
    Shape shape = joined(batch_and_heads(), {weights_.size(-2), weights_.size(-1)});
    const Index axes = axes_of(shape);
    for (int i = 0; i < 3; ++i) {
      if (!contains(at(mask, axes), axes[i])) shape[i] = 1;
    }
    return builder_.map(shape, [&](const Index& i) { return at(mask, i); });
  }

  Tensor attend(Expr product, Expr scale, std::optional<Tensor> mask) const {
    const Application factors(builder_.tensor(product.source()));
    const Tensor left = factors.operand(Matmul::left);
    const Tensor right = factors.operand(Matmul::right);
    const auto element = [&](Tensor matrices, const Index& place, Expr row, Expr column) {
      Index index;
      for (const Expr each : product.subscripts().first(left.rank() - 2)) index.push_back(at(each, place));
      return matrices.at(joined(index, {row, column}));
    };
    const Shape heads = batch_and_heads();
    const bool is_on_host = !scale.has_axis() && !scale.has_load();
    const Tensor query = builder_.map(joined(heads, {weights_.size(-2), left.size(-1)}), [&](const Index& i) {
      const Expr value = element(left, i, i[2], i[3]);
      return is_on_host ? value : cast(cast(value, DType::f32) * at(scale, i), value.dtype());
    });
    const Tensor key = builder_.map(joined(heads, {weights_.size(-1), left.size(-1)}),
                                    [&](const Index& i) { return element(right, i, i[3], i[2]); });
    return ingot::attend({query, key, values(), mask, is_on_host ? scale : real(1, DType::f32)});
  }

  Tensor values() const {
    return reshape(values_, joined(batch_and_heads(), {values_.size(-2), values_.size(-1)}));
  }

  // The primitive gives zeros for a query that sees no key. Equal scores of `fill` give something else.
  Tensor with_blind_queries(Tensor attention, Tensor mask, double fill) const {
    const DType type = attention.dtype();
    const Tensor best = reduce(Reducer::max, mask, {3}, KeepDim::yes);
    Tensor blind = full(builder_, {}, real(NAN, type));
    if (std::isfinite(fill)) blind = cast(moments(values(), {2}, KeepDim::yes).mean, type);
    return elementwise({best, attention, blind}, [&](const Exprs& x) {
      const Expr is_blind = x[0] == lowest_value(x[0].dtype()) && weights_.size(-1) > 0;
      return select(is_blind, x[2], x[1]);
    });
  }

  std::optional<Tensor> rebuild(Expr product) const {
    auto masking = masking_of(without_float_casts(score_), product);
    auto form =
        masking && masking->fill <= hiding_score ? affine_form(masking->score, product) : std::nullopt;
    if (!form || form->has_bias()) {
      masking.reset();
      form = affine_form(score_, product);
    }
    if (!form || contains(form->scale, key_axis_)) return std::nullopt;
    std::optional<Tensor> mask;
    if (masking) mask = compact(masking->visible);
    if (form->has_bias()) {
      // Only scores that the model rounds can have a rounded bias, and float16 would not absorb a product.
      const bool is_rounded = score_.op() == Op::cast && score_.operand(0).dtype() == DType::bf16;
      if (result_.dtype() != (is_rounded ? DType::bf16 : DType::f32)) return std::nullopt;
      mask = compact(cast(form->bias, result_.dtype()));
    }
    Tensor attention = attend(product, form->scale, mask);
    const double fill = masking ? masking->fill : -INFINITY;
    if (mask && (!is_zero_without_keys_ || std::isfinite(fill)))
      attention = with_blind_queries(attention, *mask, fill);
    return reshape(attention, result_.shape());
  }

  Builder& builder_;
  const Graph& graph_;
  const Readers& readers_;
  Tensor result_, weights_, values_;
  Index axes_;
  Expr query_axis_, key_axis_;
  std::map<Expr, Expr, ExprOrder> expansions_;
  std::set<NodeId> seen_;
  Expr score_;
  Shape rows_;  // Of the softmax.
  bool is_zero_without_keys_ = false;
};

}  // namespace

void recognise_attention(Graph& graph) {
  const Readers readers = readers_in(graph);
  replace_nodes(graph, [&](Tensor x) {
    return plain_product_type(graph, x.node()) == x.dtype() ? Matcher(x, readers).run() : std::nullopt;
  });
  remove_dead_code(graph);
}

}  // namespace ingot
