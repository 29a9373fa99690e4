// An induction over the graph. A tensor whose shape lacks the number of rows must be the same for every
// row. Any other has one axis that runs over the rows, and each of its elements must be computed from its own
// row by a formula that mentions neither the row's number nor how many there are.
#include "compiler/passes/independent_rows.h"

#include <fmt/core.h>

#include <algorithm>
#include <map>

#include "compiler/expr/index_algebra.h"
#include "compiler/expr/polynomial.h"
#include "compiler/ops/composites/attention.h"
#include "compiler/ops/composites/convolution.h"
#include "compiler/ops/composites/fourier.h"
#include "compiler/ops/composites/matrix_operation.h"
#include "compiler/ops/composites/recurrence.h"
#include "compiler/ops/composites/scan.h"
#include "compiler/ops/composites/sort.h"

namespace ingot {
namespace {

// Where a tensor has the rows: position (outer * rows + row) * inner + within, along `axis`.
struct RowAxis {
  static constexpr int none = -1;
  int axis = none;
  Expr inner = {};  // Null where the tensor is the same all along the axis, which suits any reading of it.

  bool exists() const { return axis != none; }
  bool is_uniform() const { return inner.is_null(); }
};

using Proof = std::optional<RowAxis>;  // Nothing where it fails.

Proof only_if(bool holds, Proof proof) { return holds ? proof : std::nullopt; }

// What holds for both tensors, which have equal sizes along the axis.
Proof in_common(Proof a, Proof b) {
  if (!a || !b || a->axis != b->axis) return {};
  return a->is_uniform() ? b : only_if(b->is_uniform() || same(a->inner, b->inner), a);
}

bool lacks_rows(Proof proof) { return proof && !proof->exists(); }

// Inlining a formula into a chain of others must not grow without bound.
bool is_short(Expr formula) {
  int parts = 0;
  visit(formula, [&](Expr) { ++parts; });
  return parts <= 64;
}

class RowProver {
 public:
  explicit RowProver(const Graph& graph)
      : graph_(graph),
        rows_(graph[graph.inputs[0].node].shape[0]),
        row_(axis(spare_level, rows_)),
        proofs_(graph.nodes.size()) {
    for (const GraphInput& input : graph.inputs)
      symbols_[input.sizes[0]] = symbols_[graph[input.node].shape[0]] = rows_;
  }

  std::optional<std::string> find_dependence() {
    if (!proves(graph_.body)) {
      const Origin& origin = *graph_[culprit_].origin;
      return fmt::format("{} may depend on other rows{}{}",
                         origin.operation.empty() ? "an input" : origin.operation,
                         origin.source.empty() ? "" : ", at ", origin.source);
    }
    for (const GraphOutput& output : graph_.outputs) {
      if (!output.scalar.is_null() || !in_common(proofs_[output.node], RowAxis{0, 1}) ||
          !same(resolved(graph_[output.node].shape[0]), rows_)) {
        return fmt::format("the output {} is not one row for each row of the inputs", output.name);
      }
    }
    return std::nullopt;
  }

 private:
  static constexpr int spare_level = 1 << 20;  // No node's axes reach it.

  bool proves(const Block& block) {
    return std::ranges::all_of(block.nodes, [&](NodeId id) {
      proofs_[id] =
          std::visit([&](const auto& primitive) { return prove(primitive, id); }, graph_[id].primitive);
      const bool holds = keep_formula(id) || proofs_[id].has_value();
      if (!holds && culprit_ < 0) culprit_ = id;
      return holds;
    });
  }

  // Integers computed from positions, such as arange(rows), are judged where they are read: as a subscript
  // they may pick the reader's own row.
  bool keep_formula(NodeId id) {
    const auto* map = graph_[id].as<prim::Map>();
    if (map == nullptr || is_float(graph_[id].dtype)) return false;
    const Expr value = resolved(map->value);
    if (value.has_load() || !is_short(value)) return false;
    formulas_[id] = value;
    return true;
  }

  // With one symbol for the number of rows, and the formulas inlined.
  Expr resolved(Expr expr) const {
    return rewrite_upward(expr, [&](Expr part) {
      if (part.op() == Op::axis) return axis(part.level(), resolved(part.extent()));
      if (const auto found = symbols_.find(part); found != symbols_.end()) return found->second;
      const auto formula = part.op() == Op::load ? formulas_.find(part.source()) : formulas_.end();
      if (formula == formulas_.end()) return part;
      return substitute(formula->second, axes_of(resolved(graph_[part.source()].shape)), part.subscripts());
    });
  }

  Exprs resolved(Exprs list) const {
    for (Expr& each : list) each = resolved(each);
    return list;
  }

  // Whether a resolved expression reads only the row `row_`, and is otherwise the same for every row.
  bool is_local(Expr expr) {
    if (expr.op() == Op::symbol) return !same(expr, rows_);
    if (expr.op() == Op::axis) return is_local(expr.extent());
    if (const auto known = is_local_.find(expr); known != is_local_.end()) return known->second;
    return is_local_[expr] = expr.op() == Op::load ? is_local_load(expr) : are_local(expr.operands());
  }

  bool are_local(std::span<const Expr> list) {
    return std::ranges::all_of(list, [&](Expr each) { return is_local(each); });
  }

  bool is_local_load(Expr read) {
    const Proof source = proofs_[read.source()];
    if (!source || !is_local(read.mask())) return false;
    Exprs subscripts(read.subscripts().begin(), read.subscripts().end());
    if (source->exists() && source->is_uniform()) {
      subscripts[source->axis] = 0;
    } else if (source->exists()) {
      const Expr position = subscripts[source->axis];
      if (!same(position / source->inner % rows_, row_)) return false;
      subscripts[source->axis] = position % source->inner;
      subscripts.push_back(position / source->inner / rows_);
    }
    return are_local(subscripts);
  }

  // For expressions that are evaluated at each point of `domain`.
  Proof prove_over(Shape domain, Exprs values) {
    domain = resolved(domain);
    values = resolved(values);
    const auto has_rows = [&](Expr size) { return !is_local(size); };
    const auto size = std::ranges::find_if(domain, has_rows);
    if (size == domain.end()) return only_if(are_local(values), RowAxis{});
    const Expr per_row = exact_quotient(*size, rows_);
    if (std::ranges::count_if(domain, has_rows) > 1 || per_row.is_null() || !is_local(per_row)) return {};
    const int level = static_cast<int>(size - domain.begin());
    if (are_local(values)) return RowAxis{level};
    for (const Expr inner : guess_inner_sizes(per_row, values)) {
      const Expr outer = exact_quotient(per_row, inner);
      if (outer.is_null() || inner.range().low < 0 || outer.range().low < 0) continue;
      const Expr position =
          (axis(spare_level + 1, outer) * rows_ + row_) * inner + axis(spare_level + 2, inner);
      const auto is_local_there = [&](Expr value) {
        return is_local(substitute(value, Exprs{axis(level, *size)}, Exprs{position}));
      };
      if (std::ranges::all_of(values, is_local_there)) return RowAxis{level, inner};
    }
    return {};
  }

  // A reshape that folds the rows with other axes shows in its divisors which of those come after them.
  Exprs guess_inner_sizes(Expr per_row, const Exprs& values) const {
    Exprs guesses{per_row, 1};
    const auto add = [&](Expr guess) {
      if (!guess.is_null() && std::ranges::none_of(guesses, [&](Expr known) { return same(known, guess); }))
        guesses.push_back(guess);
    };
    for (const Expr value : values) {
      visit(value, [&](Expr part) {
        if (part.dtype() == DType::index && (part.op() == Op::floor_div || part.op() == Op::mod))
          add(part.operand(1));
        if (part.op() == Op::load) add(proofs_[part.source()].value_or(RowAxis{}).inner);
      });
    }
    return guesses;
  }

  // For a tensor whose elements are about to be replaced: if it is uniform, the rows are taken to be
  // outermost.
  Proof as_varying(NodeId id) const {
    Proof proof = proofs_[id];
    if (proof && proof->exists() && proof->is_uniform())
      proof->inner = exact_quotient(resolved(graph_[id].shape[proof->axis]), rows_);
    return proof;
  }

  // The proof for a result that has its operands' rows, provided that its shape agrees.
  Proof with_shape_of(NodeId id, Proof proof) { return in_common(proof, prove_over(graph_[id].shape, {})); }

  // State, and whatever else has no rule below.
  static Proof prove(const auto& /*primitive*/, NodeId /*id*/) { return {}; }

  static Proof prove(const prim::Constant& /*constant*/, NodeId /*id*/) { return RowAxis{}; }
  static Proof prove(const prim::Guard& /*guard*/, NodeId /*id*/) { return RowAxis{}; }
  Proof prove(const prim::Input& /*input*/, NodeId id) { return with_shape_of(id, RowAxis{0, 1}); }
  Proof prove(const prim::Map& map, NodeId id) { return prove_over(graph_[id].shape, {map.value}); }
  Proof prove(const prim::Item& item, NodeId /*id*/) const { return proofs_[item.input]; }

  Proof prove(const prim::Bind& bind, NodeId /*id*/) {
    if (const Expr value = resolved(bind.value); !is_local(value)) symbols_[bind.symbol] = value;
    return RowAxis{};
  }

  Proof prove(const prim::Reduce& /*reduce*/, NodeId id) {
    return prove_over(graph_[id].shape, expressions_of(graph_[id]));
  }

  // A check that reads no data is a guard on sizes.
  Proof prove(const prim::Check& check, NodeId /*id*/) {
    return resolved(check.condition).has_load() ? prove_over(check.domain, {check.condition}) : RowAxis{};
  }

  // A point may write where it could read. Only a target that has rows may be written once for each row.
  Proof prove(const prim::Scatter& scatter, NodeId id) {
    const Proof result = proofs_[id] = as_varying(scatter.target);
    const Expr place = load(id, graph_[id].dtype, scatter.index);
    const Proof points = prove_over(scatter.domain, {place, scatter.value, scatter.mask});
    return only_if(points && result && points->exists() == result->exists(), result);
  }

  Proof prove_along(int axis, NodeId input, NodeId id) {
    const Exprs lengths{graph_[id].shape[axis], graph_[input].shape[axis]};
    return only_if(are_local(resolved(lengths)), proofs_[input]);
  }

  Proof prove_sort(const std::vector<NodeId>& operands, NodeId id) {
    const Proof rows = prove_along(static_cast<int>(graph_[id].shape.size()) - 1, operands[Sort::input], id);
    return operands.size() > Sort::ranks ? in_common(rows, proofs_[operands[Sort::ranks]]) : rows;
  }

  Proof prove(const prim::Result& result, NodeId /*id*/) const {
    const Node& node = graph_[result.composite];
    const bool has_rows_alike = operation_of<Sort>(node) != nullptr ||
                                operation_of<RecurrentSteps>(node) != nullptr ||
                                operation_of<MatrixOperation>(node) != nullptr;
    return only_if(has_rows_alike, proofs_[result.composite]);
  }

  Proof prove(const prim::Composite& composite, NodeId id) {
    const Node& node = graph_[id];
    const std::vector<NodeId>& operands = composite.operands;
    if (!are_local(resolved(composite.scalars))) return {};
    if (const auto* scan = operation_of<Scan>(node)) return prove_along(scan->axis(), operands[0], id);
    if (const auto* fourier = operation_of<Fourier>(node))
      return prove_along(fourier->axis(), operands[0], id);
    if (operation_of<Sort>(node) != nullptr) return prove_sort(operands, id);
    if (operation_of<TruePositions>(node) != nullptr) return only_if(all_lack_rows(operands, 0), RowAxis{});
    if (const auto* steps = operation_of<RecurrentSteps>(node)) return prove_recurrence(*steps, operands, id);
    if (const auto* each = operation_of<MatrixOperation>(node)) return prove_matrices(*each, operands, id);
    if (operation_of<Matmul>(node) != nullptr) return prove_matmul(operands, id);
    if (operation_of<Convolution>(node) != nullptr) return prove_convolution(operands, id);
    return operation_of<Attention>(node) != nullptr ? prove_attention(operands, id) : Proof();
  }

  bool all_lack_rows(const std::vector<NodeId>& operands, int first) const {
    return std::all_of(operands.begin() + first, operands.end(),
                       [&](NodeId id) { return lacks_rows(proofs_[id]); });
  }

  Proof prove_matmul(const std::vector<NodeId>& operands, NodeId id) {
    const Proof left = proofs_[operands[Matmul::left]];
    const Proof right = proofs_[operands[Matmul::right]];
    if (!left || !right || !all_lack_rows(operands, Matmul::bias)) return {};
    const int batch_rank = static_cast<int>(graph_[id].shape.size()) - 2;
    if (left->axis == batch_rank && lacks_rows(right)) return with_shape_of(id, left);
    if (right->axis == batch_rank + 1 && lacks_rows(left)) return with_shape_of(id, right);
    return only_if(left->axis < batch_rank, with_shape_of(id, in_common(left, right)));
  }

  Proof prove_matrices(const MatrixOperation& operation, const std::vector<NodeId>& operands, NodeId id) {
    Proof all = proofs_[operands[0]];
    for (const NodeId operand : operands) all = in_common(all, proofs_[operand]);
    const int batch_rank = operation.batch_rank(static_cast<int>(graph_[operands[0]].shape.size()));
    return only_if(all && all->axis < batch_rank, with_shape_of(id, all));
  }

  Proof prove_convolution(const std::vector<NodeId>& operands, NodeId id) {
    const Proof input = proofs_[operands[Convolution::input]];
    return only_if(input && input->axis <= 0 && all_lack_rows(operands, Convolution::weight),
                   with_shape_of(id, input));
  }

  Proof prove_recurrence(const RecurrentSteps& steps, const std::vector<NodeId>& operands, NodeId id) {
    Proof all = prove_over(graph_[id].shape, {});
    for (size_t i = 0; i < operands.size(); ++i) {
      const size_t role = i % steps.operands_per_pass();
      Proof proof = proofs_[operands[i]];
      if (role == RecurrentSteps::weight || role == RecurrentSteps::bias) {
        if (!lacks_rows(proof)) return {};
        continue;
      }
      if (role != RecurrentSteps::inputs && proof && proof->exists()) ++proof->axis;  // A state has no time.
      all = in_common(all, proof);
    }
    return only_if(all && (all->axis == 1 || !all->exists()), all);
  }

  Proof prove_attention(const std::vector<NodeId>& operands, NodeId id) {
    Proof all = proofs_[operands[Attention::query]];
    for (const NodeId operand : operands) all = in_common(all, proofs_[operand]);
    const auto heads_of = [&](int position) { return resolved(graph_[operands[position]].shape[1]); };
    const bool has_own_keys = same(heads_of(Attention::query), heads_of(Attention::key));
    return only_if(all && all->axis <= (has_own_keys ? 1 : 0), with_shape_of(id, all));
  }

  // Proves the placeholders `results`, each of which is one of two tensors.
  Proof prove_either(const std::vector<NodeId>& results, const std::vector<NodeId>& first,
                     const std::vector<NodeId>& second) {
    for (size_t i = 0; i < results.size(); ++i) {
      proofs_[results[i]] = with_shape_of(results[i], in_common(proofs_[first[i]], proofs_[second[i]]));
      if (!proofs_[results[i]]) return {};
    }
    return RowAxis{};
  }

  Proof prove(const prim::Cond& cond, NodeId /*id*/) {
    if (!is_local(resolved(cond.condition)) || !proves(cond.then_block) || !proves(cond.else_block))
      return {};
    return prove_either(cond.results, cond.then_block.results, cond.else_block.results);
  }

  Proof prove(const prim::While& loop, NodeId /*id*/) {
    for (size_t i = 0; i < loop.carried.size(); ++i) proofs_[loop.carried[i]] = as_varying(loop.initial[i]);
    if (!proves(loop.test) || !is_local(resolved(loop.condition)) || !proves(loop.body)) return {};
    return prove_either(loop.results, loop.carried, loop.body.results);
  }

  const Graph& graph_;
  Expr rows_;                                // How many there are.
  Expr row_;                                 // The one that an element belongs to.
  std::vector<Proof> proofs_;                // By NodeId.
  std::map<NodeId, Expr> formulas_;          // Resolved.
  std::map<Expr, Expr, ExprOrder> symbols_;  // Those that depend on the number of rows, in terms of `rows_`.
  std::map<Expr, bool, ExprOrder> is_local_;
  NodeId culprit_ = -1;
};

}  // namespace

std::optional<std::string> find_row_dependence(const Graph& graph) {
  const auto is_state = [&](NodeId id) { return graph[id].is<prim::State>(); };
  if (std::ranges::any_of(graph.body.nodes, is_state)) return "it has state";
  if (!graph.mutations.empty()) return "it writes to an input";
  if (graph.inputs.empty()) return "it has no inputs";
  for (const GraphInput& input : graph.inputs) {
    const Shape& shape = graph[input.node].shape;
    if (shape.empty() || shape[0].op() != Op::symbol || shape[0].range().high < 2)
      return fmt::format("the input {} has no free first size", input.name);
  }
  try {
    return RowProver(graph).find_dependence();
  } catch (const SizeOverflow& error) {
    return error.what();
  }
}

}  // namespace ingot
