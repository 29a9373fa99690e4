#include "compiler/ops/composites/attention.h"

#include "compiler/graph/compose.h"
#include "compiler/graph/requirements.h"
#include "compiler/ops/composites/matmul.h"
#include "compiler/support/error.h"

namespace ingot {
namespace {

Tensor widened(Tensor x) { return cast(x, compute_type(x.dtype())); }

}  // namespace

std::string Attention::attributes() const {
  const auto& [is_causal, hidden_score, is_zero_without_keys] = rules_;
  return fmt::format("is_causal={} hidden_score={} is_zero_without_keys={}", is_causal, hidden_score,
                     is_zero_without_keys);
}

Tensors Attention::compose(const Application& attention) const {
  const auto problem = AttentionProblem::of(attention);
  const Tensor weights = softmax(problem.scores(), 3, rules_.is_zero_without_keys);
  const Tensor values = repeat_heads(widened(problem.value), problem.query.size(1));
  return {cast(batched_matmul(weights, values), attention.result().dtype())};
}

Expr Attention::work(const std::vector<Shape>& operands, const Shape& result) const {
  return cast(operands[key][2], DType::f64) *
         (approximate_count(operands[query]) + approximate_count(result));
}

AttentionProblem AttentionProblem::of(const Application& attention) {
  return {.query = attention.operand(Attention::query),
          .key = attention.operand(Attention::key),
          .value = attention.operand(Attention::value),
          .mask = attention.optional_operand(Attention::mask),
          .scale = Attention::scale(attention.composite()),
          .rules = attention.operation<Attention>().rules()};
}

Shape AttentionProblem::result_shape() const { return with(query.shape(), 3, value.size(3)); }

prim::Composite AttentionProblem::composite() const {
  prim::Composite node{.operation = std::make_shared<Attention>(rules),
                       .operands = {query.id(), key.id(), value.id()},
                       .scalars = {cast(scale, DType::f64)}};
  if (mask) node.operands.push_back(mask->id());
  return node;
}

Tensor AttentionProblem::scores() const {
  const Tensor products =
      batched_matmul(widened(query), transpose(repeat_heads(widened(key), query.size(1)), 2, 3));
  const DType type = products.dtype();
  const auto whole_mask = mask ? std::optional(broadcast_to(*mask, products.shape())) : std::nullopt;
  return products.builder().map(products.shape(), [&](const Index& i) {
    Expr score = products.at(i) * cast(scale, type);
    if (whole_mask) {
      const Expr given = whole_mask->at(i);
      score = given.dtype() == DType::boolean ? select(given, score, real(rules.hidden_score, type))
                                              : score + cast(given, type);
    }
    return rules.is_causal ? select(i[3] <= i[2], score, lowest_value(type)) : score;
  });
}

Tensor attend(AttentionProblem problem) {
  auto& [query, key, value, mask, scale, rules] = problem;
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
  if (mask) mask = broadcast_to(*mask, with(query.shape(), 3, key.size(2)));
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
