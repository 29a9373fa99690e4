#include "compiler/ops/composites/attention.h"

#include <algorithm>

#include "compiler/graph/batching.h"
#include "compiler/graph/compose.h"
#include "compiler/graph/requirements.h"
#include "compiler/ops/composites/matmul.h"
#include "compiler/support/error.h"

namespace ingot {
namespace {

Tensor widened(Tensor x) { return cast(x, compute_type(x.dtype())); }

std::optional<size_t> position_in(const Exprs& list, Expr wanted) {
  const auto found = std::ranges::find_if(list, [&](Expr each) { return same(each, wanted); });
  return found == list.end() ? std::nullopt : std::optional<size_t>(found - list.begin());
}

}  // namespace

Expr scaled_product() {
  constexpr NodeId no_node = -1;
  return load(no_node, DType::f32, {});
}

Captures Captures::of(const AttentionFormulas& formulas, Index axes) {
  Captures captures{std::move(axes)};
  const auto note = [&](Expr part) {
    if (!part.has_axis() && !part.has_load()) {
      if (!position_in(captures.scalars, part)) captures.scalars.push_back(part);
      return part;
    }
    if (part.op() == Op::load && !same(part, scaled_product()) &&
        std::ranges::count(captures.tensors, part.source()) == 0)
      captures.tensors.push_back(part.source());
    return Expr();
  };
  for (const Expr formula : formulas.all()) rewrite(formula, note);
  return captures;
}

AttentionFormulas Attention::formulas(const prim::Composite& node, const Index& axes,
                                      const Read& read) const {
  const std::function<Expr(Expr)> bind = [&](Expr formula) {
    return rewrite(formula, [&](Expr part) {
      if (const auto axis = position_in(captures_.axes, part)) return axes[*axis];
      if (const auto scalar = position_in(captures_.scalars, part)) return node.scalars.at(1 + *scalar);
      if (part.op() != Op::load || same(part, scaled_product())) return Expr();
      Index index;
      std::ranges::transform(part.subscripts(), std::back_inserter(index), bind);
      const size_t tensor = std::ranges::find(captures_.tensors, part.source()) - captures_.tensors.begin();
      return read(first_capture() + tensor, part.dtype(), index, bind(part.mask()));
    });
  };
  return formulas_.transformed(bind);
}

std::string Attention::attributes() const {
  const auto& [is_causal, hidden_score, is_zero_without_keys] = rules_;
  std::string text = fmt::format("is_causal={} hidden_score={} is_zero_without_keys={} has_mask={}",
                                 is_causal, hidden_score, is_zero_without_keys, has_mask_);
  // A long expression is not printed in full, so its number tells it apart.
  const auto add = [&](std::string_view name, Expr formula) {
    text += fmt::format(" {}#{}=({})", name, formula.id(), to_string(formula));
  };
  if (formulas_.changes_score()) add("score", formulas_.score);
  if (!formulas_.shows.is_true()) add("shows", formulas_.shows);
  return text;
}

Tensors Attention::compose(const Application& attention) const {
  const auto problem = AttentionProblem::of(attention);
  const Tensor weights = softmax(problem.scores(), 3, rules_.is_zero_without_keys);
  const Tensor values = repeat_heads(widened(problem.value), problem.query.size(1));
  return {cast(batched_matmul(weights, values), attention.result().dtype())};
}

Tensors Attention::batched(const Application& one, const Tensors& operands) const {
  AttentionProblem problem{
      .query = with_joined_batches(operands[query]),
      .key = with_joined_batches(operands[key]),
      .value = with_joined_batches(operands[value]),
      .mask = has_mask_ ? std::optional(with_joined_batches(operands[mask])) : std::nullopt,
      .scale = scale(one.composite()),
      .rules = rules_};
  const Index axes = axes_of(problem.score_shape());
  const Expr each = max(one.result().size(0), 1);
  problem.formulas =
      formulas(one.composite(), with(axes, 0, axes[0] % each),
               [&](size_t operand, DType type, const Index& index, Expr is_read) {
                 return load(operands[operand].id(), type, inserted(index, 0, axes[0] / each), is_read);
               });
  return {reshape(attend(problem), inserted(one.result().shape(), 0, operands[query].size(0)))};
}

Expr Attention::work(const std::vector<Shape>& operands, const Shape& result) const {
  return cast(operands[key][2], DType::f64) *
         (approximate_count(operands[query]) + approximate_count(result));
}

AttentionProblem AttentionProblem::of(const Application& attention) {
  const auto& operation = attention.operation<Attention>();
  // A cast would simplify their sizes later, and the formulas' axes would then be those of other sizes.
  const auto simplified = [](Tensor x) { return view(x, x.shape(), std::identity()); };
  AttentionProblem problem{
      .query = simplified(attention.operand(Attention::query)),
      .key = simplified(attention.operand(Attention::key)),
      .value = attention.operand(Attention::value),
      .mask = operation.has_mask() ? attention.optional_operand(Attention::mask) : std::nullopt,
      .scale = Attention::scale(attention.composite()),
      .rules = operation.rules()};
  problem.formulas = operation.formulas(attention.composite(), axes_of(problem.score_shape()),
                                        [&](size_t operand, DType type, const Index& index, Expr mask) {
                                          return load(attention.operand(operand).id(), type, index, mask);
                                        });
  return problem;
}

Shape AttentionProblem::score_shape() const { return with(query.shape(), 3, key.size(2)); }
Shape AttentionProblem::result_shape() const { return with(query.shape(), 3, value.size(3)); }

prim::Composite AttentionProblem::composite() const {
  const Captures captures = Captures::of(formulas, axes_of(score_shape()));
  prim::Composite node{.operation = std::make_shared<Attention>(rules, mask.has_value(), formulas, captures),
                       .operands = {query.id(), key.id(), value.id()},
                       .scalars = joined({cast(scale, DType::f64)}, captures.scalars)};
  if (mask) node.operands.push_back(mask->id());
  node.operands.insert(node.operands.end(), captures.tensors.begin(), captures.tensors.end());
  return node;
}

Tensor AttentionProblem::scores() const {
  const Tensor products =
      batched_matmul(widened(query), transpose(repeat_heads(widened(key), query.size(1)), 2, 3));
  const DType type = products.dtype();
  const auto whole_mask = mask ? std::optional(broadcast_to(*mask, products.shape())) : std::nullopt;
  return products.builder().map(products.shape(), [&](const Index& i) {
    Expr score = products.at(i) * cast(scale, type);
    const auto here = [&](Expr formula) {
      return substitute(formula, joined(axes_of(score_shape()), {scaled_product()}), joined(i, {score}));
    };
    if (formulas.changes_score()) score = here(formulas.score);
    if (whole_mask) {
      const Expr given = whole_mask->at(i);
      score = given.dtype() == DType::boolean ? select(given, score, real(rules.hidden_score, type))
                                              : score + cast(given, type);
    }
    score = select(here(formulas.shows), score, real(rules.hidden_score, type));
    return rules.is_causal ? select(i[3] <= i[2], score, lowest_value(type)) : score;
  });
}

Tensor attend(AttentionProblem problem) {
  auto& [query, key, value, mask, scale, rules, formulas] = problem;
  Builder& builder = query.builder();
  INGOT_ASSERT(query.rank() == 4 && key.rank() == 4 && value.rank() == 4);
  require_same_type(query, key);
  require_same_type(query, value);
  builder.require_equal(query.size(0), key.size(0), "the batch sizes of queries and keys");
  builder.require_equal(query.size(3), key.size(3), "the widths of queries and keys");
  for (int i = 0; i < 3; ++i)
    builder.require_equal(key.size(i), value.size(i), "the sizes of keys and values");
  builder.require(query.size(1) == key.size(1) || (key.size(1) > 0 && query.size(1) % key.size(1) == 0),
                  {"{} query heads cannot share {} key heads", {query.size(1), key.size(1)}});
  if (mask) mask = broadcast_to(*mask, problem.score_shape());
  return builder.composite(problem.composite(), problem.result_shape(), query.dtype())[0];
}

Tensor repeat_heads(Tensor x, Expr heads) {
  if (same(heads, x.size(1))) return x;
  x.builder().require(heads == x.size(1) || (x.size(1) > 0 && heads % x.size(1) == 0),
                      {"{} query heads cannot share {} heads", {heads, x.size(1)}});
  const Expr sharers = max(heads / x.size(1), 1);
  return view(x, with(x.shape(), 1, heads), [&](const Index& i) { return with(i, 1, i[1] / sharers); });
}

}  // namespace ingot
