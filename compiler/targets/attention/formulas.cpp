#include "compiler/targets/attention/formulas.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "compiler/graph/compose.h"
#include "compiler/graph/expander.h"
#include "compiler/schedule/estimate.h"
#include "compiler/targets/attention/mask_bounds.h"
#include "kernels/attention_blocks.h"

namespace ingot::codegen {
namespace {

using enum ScoreSpace::Axis;

// A product added to a score below this leaves it unchanged, so adding that score is putting it in its place.
constexpr double absorbing_score = -1e30;
// A key whose score is put below this has no weight, unless all keys' are.
constexpr double hiding_score = -1e9;

ScoreSpace space_of(const AttentionProblem& problem) {
  return {problem.query.builder(), problem.score_shape()};
}

bool has_product(Expr value) { return contains(value, scaled_product()); }

// Bfloat16 has the range of float32, so rounding to it hides and absorbs nothing that float32 does not.
Expr without_casts(Expr value) {
  while (value.op() == Op::cast && is_float(value.operand(0).dtype()) &&
         (value.dtype() != DType::f16 || !has_product(value))) {
    value = value.operand(0);
  }
  return value;
}

// select(shows, rest, fill)
struct Masking {
  Expr shows, rest;
  double fill;
};

std::optional<Masking> replacement_in(Expr value, double highest_fill) {
  if (value.op() != Op::select || has_product(value.operand(0))) return std::nullopt;
  for (const int side : {1, 2}) {
    const double fill = value.operand(side).as_float().value_or(0);
    if (fill > highest_fill || std::isnan(fill)) continue;
    return Masking{side == 2 ? value.operand(0) : !value.operand(0),
                   cast(value.operand(3 - side), DType::f32), fill};
  }
  return std::nullopt;
}

std::optional<Masking> masking_in(Expr value, double highest_fill = hiding_score) {
  value = without_casts(value);
  if (value.op() != Op::add || value.dtype() != DType::f32) return replacement_in(value, highest_fill);
  for (const int side : {1, 0}) {
    auto masking = masking_in(value.operand(side), absorbing_score);
    if (!masking) continue;
    const Expr other = value.operand(1 - side);
    masking->rest = masking->rest.as_float() == 0 ? other : other + masking->rest;
    return masking;
  }
  return std::nullopt;
}

// Whether some scores may be as low as hidden ones, which would then have weight.
bool may_hide(const ScoreSpace& space, Expr score) {
  bool found = false;
  visit(score, [&](Expr part) {
    if (!is_float(part.dtype())) return;
    found |= std::abs(part.as_float().value_or(0)) >= -hiding_score ||
             (part.op() == Op::load && space.varies(part, key));
  });
  return found;
}

void extract_mask(const ScoreSpace& space, AttentionProblem& problem) {
  auto masking = masking_in(problem.formulas.score);
  if (!masking) return;
  const bool is_filled = std::isfinite(masking->fill);
  // Finite fills that are added would add up.
  const auto next = [&] {
    return is_filled ? replacement_in(masking->rest, hiding_score) : masking_in(masking->rest);
  };
  for (auto inner = next(); inner && inner->fill == masking->fill; inner = next())
    masking = {masking->shows && inner->shows, inner->rest, inner->fill};
  if (is_filled && (problem.rules.is_causal || may_hide(space, masking->rest))) return;
  problem.formulas.score = masking->rest;
  problem.formulas.shows = masking->shows;
  // The fill counts only for a query that sees no key.
  const auto shows_at = [&](Expr place) {
    return substitute(masking->shows, Exprs{space.axes()[key]}, Exprs{place}).is_true();
  };
  const bool sees_itself =
      space.builder().proves(space.shape()[query] <= space.shape()[key]) && shows_at(space.axes()[query]);
  problem.rules.hidden_score =
      space.varies(masking->shows, key) && (shows_at(0) || sees_itself) ? -INFINITY : masking->fill;
}

// What is costly in a bias is computed once for the heads, or the distances, that share it.
Expr with_shared_parts(const ScoreSpace& space, Expr bias) {
  const int64_t cheap = space.builder().graph().costs->recomputed_work;
  return rewrite(bias, [&](Expr part) {
    if (part.dtype() == DType::index || same(part, bias)) return Expr();
    if (!part.has_axis() || cost_of(part) <= cheap) return part;
    if (space.is_relative(part)) return space.tabulated(part);
    const bool is_shared = std::ranges::any_of(std::array{batch, head, query, key}, [&](auto axis) {
      return space.varies(bias, axis) && !space.varies(part, axis);
    });
    return is_shared ? space.element_of(stored(space.stored(part))) : Expr();
  });
}

// A kernel loads a bias faster than a formula does.
void extract_bias(const ScoreSpace& space, AttentionProblem& problem) {
  const DType type = problem.query.dtype();
  const auto is_bias = [&](Expr term) {
    const bool has_type = type == DType::f32 || (term.op() == Op::cast && term.operand(0).dtype() == type);
    if (!has_type || has_product(term) || !space.varies(term, key)) return false;
    return space.varies(term, query) ? space.reads_matrix(term) && !space.is_relative(term) : term.has_load();
  };
  Expr bias;
  for (Expr& score = problem.formulas.score; without_casts(score).op() == Op::add;) {
    const Expr sum = without_casts(score);
    const int side = is_bias(sum.operand(1)) ? 1 : 0;
    if (!is_bias(sum.operand(side))) break;
    bias = bias.is_null() ? sum.operand(side) : sum.operand(side) + bias;
    score = sum.operand(1 - side);
  }
  if (bias.is_null()) return;
  problem.mask = broadcast_to(space.stored(cast(with_shared_parts(space, bias), type)), space.shape());
}

// A formula runs for each score of each head, so what is costly is better read from a vector or a table.
Expr with_stored_parts(const ScoreSpace& space, Expr formula) {
  const int64_t cheap = space.builder().graph().costs->recomputed_work;
  return rewrite(formula, [&](Expr part) {
    if (!part.has_axis() && !part.has_load()) return part;
    if (part.dtype() == DType::index || has_product(part)) return Expr();
    const bool is_costly = cost_of(part) > cheap;
    if (!space.varies_with_both(part)) return is_costly ? space.element_of(space.stored(part)) : part;
    if ((is_costly || space.reads_matrix(part)) && space.is_relative(part)) return space.tabulated(part);
    // The model has a matrix of this size anyway.
    const bool is_matrix = std::ranges::any_of(collect(part, Op::load), [&](Expr read) {
      return space.varies_with_both(read) && !space.is_relative(read);
    });
    return is_costly && is_matrix ? space.element_of(space.stored(part)) : Expr();
  });
}

Expr without_condition(Expr conditions, Expr condition) {
  if (same(conditions, condition)) return boolean(true);
  if (conditions.op() != Op::bit_and) return conditions;
  return without_condition(conditions.operand(0), condition) &&
         without_condition(conditions.operand(1), condition);
}

Index unbounded_axes() { return axes_of(Shape(4, Interval::highest)); }

AttentionFormulas bound_to_buffers(const step::LibraryCall& call) {
  const auto read = [&](size_t position, DType type, const Index& index, Expr mask) {
    const Operand& operand = call.operands.at(position);
    Expr offset = operand.offset;
    for (size_t i = 0; i < index.size(); ++i) offset = offset + index[i] * operand.strides[i];
    return load(operand.buffer, type, Index{offset}, mask);
  };
  return call.operation<Attention>().formulas(call.composite, unbounded_axes(), read);
}

}  // namespace

AttentionProblem with_mask_as_formula(AttentionProblem problem) {
  const ScoreSpace space = space_of(problem);
  Expr& score = problem.formulas.score;
  if (problem.mask) {
    const Expr given = problem.mask->at(space.axes());
    score = given.dtype() == DType::boolean
                ? select(given, score, real(problem.rules.hidden_score, DType::f32))
                : score + cast(given, DType::f32);
    problem.mask.reset();
  }
  score = Expander(space.builder().graph()).expand(score);
  extract_mask(space, problem);
  extract_bias(space, problem);
  return problem;
}

void extract_causality(AttentionProblem& problem) {
  const ScoreSpace space = space_of(problem);
  const Expr causal = space.axes()[key] <= space.axes()[query];
  if (!space.varies_with_both(causal)) return;
  const Expr rest = without_condition(problem.formulas.shows, causal);
  problem.rules.is_causal |= !same(rest, problem.formulas.shows);
  problem.formulas.shows = rest;
}

std::optional<Declined> finish_formulas(AttentionProblem& problem) {
  constexpr int most_cost = 256;  // A kernel has dozens of copies of each formula.
  const ScoreSpace space = space_of(problem);
  AttentionFormulas& formulas = problem.formulas;
  if (!formulas.shows.is_true() && space.shape()[key].range().high > most_unbounded_keys) {
    const Bounds bounds = block_bounds(space, formulas.shows);
    formulas.may_show = bounds.high;
    formulas.shows_all = bounds.low;
  }
  formulas.score = with_stored_parts(space, formulas.score);
  formulas.shows = with_stored_parts(space, formulas.shows);
  if (cost_of(formulas.score) + cost_of(formulas.shows) > most_cost)
    return Declined{"its score's formula is too long"};
  return std::nullopt;
}

Contract attention_contract(const Node& node, const Demand& rows, const Demand& mask) {
  Contract contract{.operands = {rows, rows, rows}, .result_order = {0, 2, 1, 3}, .writes_any_order = true};
  if (operation_of<Attention>(node)->has_mask()) contract.operands.push_back(mask);
  contract.operands.resize(whole_operands_of(node).size());  // A formula reads any layout.
  return contract;
}

BoundFormulas::BoundFormulas(const step::LibraryCall& call)
    : AttentionFormulas(bound_to_buffers(call)), axes(unbounded_axes()) {}

}  // namespace ingot::codegen
