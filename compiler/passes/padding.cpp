// Finds where a batch of sequences is read only at the positions that a mask shows, and computes what is read
// there from the rows that count, packed. Only attention sees the padded form.
#include <algorithm>
#include <cmath>
#include <map>
#include <set>

#include "compiler/expr/index_algebra.h"
#include "compiler/graph/compose.h"
#include "compiler/graph/expander.h"
#include "compiler/ops/composites/attention.h"
#include "compiler/ops/composites/matmul.h"
#include "compiler/ops/composites/scan.h"
#include "compiler/ops/subscripts.h"
#include "compiler/passes/passes.h"

namespace ingot {
namespace {

// Axes that no node uses, for a sequence and a position in it.
struct Rows {
  static constexpr int level = 500;
  Expr sequences, length;
  Expr sequence = sequences.is(1) ? Expr(0) : axis(level, sequences), position = axis(level + 1, length);

  Expr number() const { return sequence * length + position; }
  bool occur_in(Expr expr) const {
    return contains(expr, position) || (!sequence.is_constant() && contains(expr, sequence));
  }
  Expr at(Expr expr, Expr one, Expr place) const {
    return sequence.is_constant() ? substitute(expr, Exprs{position}, Exprs{place})
                                  : substitute(expr, Exprs{sequence, position}, Exprs{one, place});
  }
};

// Builds tensors [rows that count, other axes...].
class Packer {
 public:
  Packer(const Rows& rows, Tensor counts)
      : rows_(rows),
        builder_(counts.builder()),
        counts_(stored(counts)),
        places_(true_positions(counts_)),
        ends_(scan(Reducer::sum, cast(reshape(counts_, {counts.numel()}), DType::i64))) {}

  // `x`, or zero where a row does not count. It has sequences along axis 0, and positions along `axis`.
  Tensor restored(Tensor x, int axis) {
    const Tensor rows = *packed(x, with(with(Index(x.rank()), 0, rows_.sequence), axis, rows_.position));
    return builder_.map(x.shape(), [&](const Index& i) {
      const Expr row = trusted(ends_.at({i[0] * rows_.length + i[axis]}) - 1, rows.size(0));
      const Index others = rows_.sequence.is_constant() ? without(i, axis) : without(without(i, axis), 0);
      return when(counts_.at({i[0], i[axis]}), rows.at(inserted(others, 0, row)), integer(0, x.dtype()));
    });
  }

  void add_attention(Tensor x) {
    prim::Composite node = *x.node().as<prim::Composite>();
    for (const int operand : {Attention::query, Attention::key, Attention::value})
      node.operands[operand] = restored(builder_.tensor(node.operands[operand]), 2).id();
    builder_.set_origin(x.node().origin);
    attentions_[x.id()] = builder_.composite(node, x.shape(), x.dtype())[0];
    replaced_.insert(x.id());
  }

  bool has_replaced(NodeId id) const { return replaced_.contains(id); }

 private:
  // Nothing unless `subscripts` name the row exactly once. The others may be null.
  std::optional<Tensor> packed(Tensor x, const Index& subscripts) {
    Index pattern;
    std::vector<int64_t> key{x.id()};
    std::set<Expr, ExprOrder> found;
    for (const Expr subscript : subscripts) {
      const bool names_row = !subscript.is_null() && rows_.occur_in(subscript);
      pattern.push_back(names_row ? subscript : Expr());
      key.push_back(names_row ? int64_t{subscript.id()} : -1);
      if (names_row && !found.insert(subscript).second) return std::nullopt;
    }
    const bool is_pair =
        found.size() == 2 && found.contains(rows_.sequence) && found.contains(rows_.position);
    if (!is_pair && !(found.size() == 1 && found.contains(rows_.number()))) return std::nullopt;
    if (const auto known = packed_.find(key); known != packed_.end()) return known->second;
    return packed_[key] = build(x, pattern);
  }

  Tensor build(Tensor x, Index index) {
    Shape shape{places_.size(0)};
    for (int i = 0; i < x.rank(); ++i) {
      if (index[i].is_null()) shape.push_back(x.size(i));
    }
    const Node& node = x.node();
    if (operation_of<Matmul>(node) != nullptr && x.rank() == 2 && index[1].is_null()) {
      prim::Composite product = *node.as<prim::Composite>();
      product.operands[Matmul::left] = packed(builder_.tensor(product.operands[Matmul::left]), index)->id();
      replaced_.insert(x.id());
      builder_.set_origin(node.origin);
      return builder_.composite(product, shape, x.dtype())[0];
    }
    const Index axes = axes_of(shape);
    for (int i = 0, next = 1; i < x.rank(); ++i) index[i] = index[i].is_null() ? axes[next++] : index[i];
    const auto* reduce = node.as<prim::Reduce>();
    if (reduce != nullptr &&
        std::ranges::none_of(reduce->extents, [](Expr e) { return e.has_axis() || e.has_load(); })) {
      const Expr term =
          in_row(substitute(reduce->value, joined(axes_of(x.shape()), axes_of(reduce->extents, x.rank())),
                            joined(index, axes_of(reduce->extents, static_cast<int>(shape.size())))),
                 axes[0]);
      builder_.set_origin(node.origin);
      return builder_.append(prim::Reduce{reduce->reducer, reduce->extents, term}, shape, x.dtype());
    }
    const auto* map = node.as<prim::Map>();
    const Tensor whole = attentions_.contains(x.id()) ? attentions_.at(x.id()) : x;
    const Expr element = map != nullptr ? in_row(substitute(map->value, axes_of(x.shape()), index), axes[0])
                                        : gathered(whole.at(index), axes[0]);
    builder_.set_origin(node.origin);
    return builder_.map(shape, [&](const Index& i) { return substitute(element, axes, i); });
  }

  Expr gathered(Expr expr, Expr row) const {
    const Expr number = trusted(places_.at({row}), rows_.sequences * rows_.length);
    return rows_.at(expr, trusted(number / rows_.length, rows_.sequences), number % rows_.length);
  }

  Expr in_row(Expr expr, Expr row) {
    const auto repacked = [&](Expr part) {
      if (part.op() != Op::load || !part.mask().is_true()) return part;
      Index subscripts, others{row};
      for (const Expr subscript : part.subscripts()) {
        subscripts.push_back(recombine(subscript));
        if (!rows_.occur_in(subscripts.back())) others.push_back(subscripts.back());
      }
      const auto source = packed(builder_.tensor(part.source()), subscripts);
      return source ? source->at(others) : part;
    };
    return gathered(rewrite_upward(expr, repacked), row);
  }

  const Rows& rows_;
  Builder& builder_;
  Tensor counts_, places_, ends_;
  std::map<std::vector<int64_t>, Tensor> packed_;
  std::map<NodeId, Tensor> attentions_;
  std::set<NodeId> replaced_;
};

// A map that reads `source` only in the rows where `needs` holds.
struct Reader {
  NodeId source;
  Expr needs;
};

class PaddingRemover {
 public:
  PaddingRemover(Graph& graph, const Rows& rows) : graph_(graph), rows_(rows), expander_(graph) {
    for (const NodeId id : graph.body.nodes) {
      const Node& node = graph[id];
      if (attends_within_rows(node)) {
        attentions_.push_back(id);
        readers_.clear();
      } else if (std::ranges::none_of(operands_of(node),
                                      [&](NodeId operand) { return attended_.contains(operand); })) {
        continue;
      } else if (const auto reader = reader_of(node)) {
        readers_.emplace(id, *reader);
      }
      attended_.insert(id);
    }
  }

  bool may_gain() const { return !readers_.empty() && !attentions_.empty(); }

  // False if the graph is no better for it.
  bool run() {
    std::optional<Packer> packer;
    bool is_possible = true;
    replace_nodes(graph_, [&](Tensor x) -> std::optional<Tensor> {
      if (!packer) built_.insert(x.id());
      const auto reader = readers_.find(x.id());
      if (reader == readers_.end() || !is_possible) return std::nullopt;
      Builder& builder = x.builder();
      if (!packer) {
        const auto counts = rows_that_count(builder);
        is_possible = counts.has_value();
        if (!counts) return std::nullopt;
        packer.emplace(rows_, *counts);
        for (const NodeId id : attentions_) packer->add_attention(builder.tensor(id));
      }
      const Tensor source = packer->restored(builder.tensor(reader->second.source), 1);
      const Expr value = rewrite_upward(x.node().as<prim::Map>()->value, [&](Expr part) {
        const bool is_source = part.op() == Op::load && part.source() == reader->second.source;
        return is_source ? source.at({part.subscripts().begin(), part.subscripts().end()}) : part;
      });
      builder.set_origin(x.node().origin);
      return builder.map(x.shape(), [&](const Index& i) { return substitute(value, axes_of(x.shape()), i); });
    });
    remove_dead_code(graph_);
    return packer &&
           std::ranges::none_of(graph_.body.nodes, [&](NodeId id) { return packer->has_replaced(id); });
  }

 private:
  bool attends_within_rows(const Node& node) const {
    if (operation_of<Attention>(node) == nullptr) return false;
    const Shape& keys = graph_[node.as<prim::Composite>()->operands[Attention::key]].shape;
    return same(node.shape[0], rows_.sequences) && same(node.shape[2], rows_.length) &&
           same(keys[2], rows_.length);
  }

  bool is_attended(Expr expr) const {
    return std::ranges::any_of(collect(expr, Op::load),
                               [&](Expr read) { return attended_.contains(read.source()); });
  }

  // Where the one attended load of `value` matters, or null if that is everywhere.
  Expr relevance(Expr value) {
    while (value.op() == Op::cast) value = value.operand(0);
    if (value.op() == Op::select && !is_attended(value.operand(0)) &&
        is_attended(value.operand(1)) != is_attended(value.operand(2)))
      return expander_.expand(is_attended(value.operand(1)) ? value.operand(0) : !value.operand(0));
    if (value.op() != Op::mul || !is_float(value.dtype())) return {};
    Expr factor = expander_.expand(value.operand(is_attended(value.operand(0)) ? 1 : 0));
    while (factor.op() == Op::cast && is_float(factor.dtype())) factor = factor.operand(0);
    return is_float(factor.dtype()) || is_attended(factor) ? Expr() : cast(factor, DType::boolean);
  }

  std::optional<Reader> reader_of(const Node& node) {
    const auto* map = node.as<prim::Map>();
    Exprs reads = map != nullptr ? collect(map->value, Op::load) : Exprs();
    std::erase_if(reads, [&](Expr read) { return !attended_.contains(read.source()); });
    if (reads.size() != 1 || !reads[0].mask().is_true()) return std::nullopt;
    const Shape& shape = graph_[reads[0].source()].shape;
    if (shape.size() < 2 || !same(shape[0], rows_.sequences) || !same(shape[1], rows_.length))
      return std::nullopt;
    const Expr sequence = reads[0].subscripts()[0], position = reads[0].subscripts()[1];
    if (sequence.op() != Op::axis && !rows_.sequences.is(1)) return std::nullopt;
    Expr needs =
        position.op() == Op::axis ? relevance(map->value) : rows_.position == expander_.expand(position);
    if (needs.is_null()) return std::nullopt;
    if (sequence.op() == Op::axis) needs = substitute(needs, Exprs{sequence}, Exprs{rows_.sequence});
    if (position.op() == Op::axis) needs = substitute(needs, Exprs{position}, Exprs{rows_.position});
    const auto is_own = [&](Expr each) { return rows_.occur_in(each); };
    if (!std::ranges::all_of(collect(needs, Op::axis), is_own)) return std::nullopt;
    return Reader{reads[0].source(), needs};
  }

  // [sequences, keys]: whether any query's result depends on the key. Nothing if the attention has no mask.
  std::optional<Tensor> seen_keys(Tensor attention) {
    constexpr double hiding_bias = -1e30;  // No score outweighs it.
    Builder& builder = attention.builder();
    const auto problem = AttentionProblem::of(Application(attention));
    const Index axes = axes_of(problem.score_shape());
    Expr shows = problem.formulas.shows;
    const bool adds_mask = problem.mask && problem.mask->dtype() != DType::boolean;
    if (problem.mask)
      shows = shows && (adds_mask ? !(cast(problem.mask->at(axes), DType::f32) < hiding_bias)
                                  : problem.mask->at(axes));
    shows = expander_.expand(shows);
    if (!shows.has_load() || is_attended(shows) || problem.rules.hidden_score > hiding_bias)
      return std::nullopt;
    if (problem.rules.is_causal) shows = shows && axes[3] <= axes[2];
    Shape shape = problem.score_shape();
    for (const int axis : {1, 2}) shape[axis] = contains(shows, axes[axis]) ? shape[axis] : 1;
    const Tensor shown = builder.map(shape, [&](const Index& i) { return substitute(shows, axes, i); });
    const Tensor seen = reduce(Reducer::max, shown, {1, 2}, KeepDim::no);
    if (!adds_mask && std::isinf(problem.rules.hidden_score)) return seen;
    // A query that sees no key then takes the mean of all values.
    const Tensor all_see =
        reduce(Reducer::min, reduce(Reducer::max, shown, {3}, KeepDim::no), {1, 2}, KeepDim::no);
    return elementwise(seen, unsqueeze(all_see, 1), [](Expr key, Expr sees) { return key || !sees; });
  }

  std::optional<Tensor> rows_that_count(Builder& builder) {
    Expr counts = boolean(false);
    for (const auto& entry : readers_) counts = counts || entry.second.needs;
    const auto is_built = [&](Expr read) { return built_.contains(read.source()); };
    if (!std::ranges::all_of(collect(counts, Op::load), is_built)) return std::nullopt;
    std::set<NodeId> known;
    for (const NodeId id : attentions_) {
      const auto seen = seen_keys(builder.tensor(id));
      if (!seen) return std::nullopt;
      if (known.insert(seen->id()).second) counts = counts || seen->at({rows_.sequence, rows_.position});
    }
    return builder.map({rows_.sequences, rows_.length},
                       [&](const Index& i) { return rows_.at(counts, i[0], i[1]); });
  }

  Graph& graph_;
  const Rows& rows_;
  Expander expander_;
  std::vector<NodeId> attentions_;
  std::set<NodeId> attended_;         // What depends on one of those.
  std::set<NodeId> built_;            // What comes before the first reader.
  std::map<NodeId, Reader> readers_;  // After the last attention.
};

}  // namespace

void skip_padding(Graph& graph) {
  const auto attends = [&](NodeId id) { return operation_of<Attention>(graph[id]) != nullptr; };
  const auto last = std::find_if(graph.body.nodes.rbegin(), graph.body.nodes.rend(), attends);
  if (last == graph.body.nodes.rend()) return;
  const Shape& shape = graph[*last].shape;
  if (shape[0].range().high < 1 || shape[2].range().high < 2) return;
  const Rows rows{shape[0], shape[2]};
  if ((rows.sequence.is_constant() && !rows.sequences.is(1)) || !PaddingRemover(graph, rows).may_gain())
    return;
  Graph attempt = graph;
  if (PaddingRemover(attempt, rows).run()) graph = std::move(attempt);
}

}  // namespace ingot
