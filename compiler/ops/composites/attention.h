// Scaled dot-product attention.
#pragma once

#include <limits>

#include "compiler/graph/operation.h"

namespace ingot {

struct AttentionRules {
  bool is_causal = false;                                          // Query i sees keys 0 to i.
  double hidden_score = -std::numeric_limits<double>::infinity();  // Of the keys that a boolean mask hides.
  bool is_zero_without_keys = true;  // Else a query whose scores are all minus infinity gives NaN.
};

// In a score's formula, the float32 product of the query and the key, times the scale.
Expr scaled_product();

// Expressions of a batch, head, query and key, which may read other tensors. A kernel has them compiled in.
struct AttentionFormulas {
  Expr score = scaled_product();
  Expr shows = boolean(true);  // Like a boolean mask.
  // Bounds of `shows`, where the query and the key stand for blocks of them: see kernels/attention_blocks.h.
  Expr may_show = boolean(true);
  Expr shows_all = boolean(false);

  bool changes_score() const { return !same(score, scaled_product()); }
  Exprs all() const { return {score, shows, may_show, shows_all}; }
  AttentionFormulas transformed(const std::function<Expr(Expr)>& transform) const {
    return {transform(score), transform(shows), transform(may_show), transform(shows_all)};
  }
};

// What formulas take from around them.
struct Captures {
  Index axes;
  Exprs scalars = {};
  std::vector<NodeId> tensors = {};

  static Captures of(const AttentionFormulas& formulas, Index axes);
};

// softmax(score(scale * query . key) + mask) . value on [batch, heads, positions, features]. Consecutive
// query heads share a key and value head. The mask, if there is one, is [batch, heads, queries, keys]:
// boolean (true is visible) or additive. The node's first scalar is the scale, a float64. The formulas'
// captures follow the other operands and scalars.
class Attention final : public Operation {
 public:
  enum Operand : uint8_t { query, key, value, mask };
  static constexpr std::string_view kind = "attention";

  Attention(const AttentionRules& rules, bool has_mask, const AttentionFormulas& formulas, Captures captures)
      : rules_(rules), has_mask_(has_mask), formulas_(formulas), captures_(std::move(captures)) {}

  const AttentionRules& rules() const { return rules_; }
  bool has_mask() const { return has_mask_; }
  size_t first_capture() const { return has_mask_ ? mask + 1 : mask; }
  // A kernel may have two more operands after those: see with_batch_offsets.
  bool has_offsets(const prim::Composite& node) const {
    return node.operands.size() > first_capture() + captures_.tensors.size();
  }
  static Expr scale(const prim::Composite& node) { return node.scalars.at(0); }

  // The formulas at `axes`, with the scalars of `node`. `read` gives an element of an operand.
  using Read = std::function<Expr(size_t operand, DType type, const Index& index, Expr mask)>;
  AttentionFormulas formulas(const prim::Composite& node, const Index& axes, const Read& read) const;

  std::string_view name() const override { return kind; }
  std::string attributes() const override;
  Tensors compose(const Application& attention) const override;
  Tensors batched(const Application& one, const Tensors& operands) const override;
  Expr work(const std::vector<Shape>& operands, const Shape& result) const override;

 private:
  AttentionRules rules_;
  bool has_mask_;
  // As they were built. The node has the captures' present values, so these only tell which is which.
  AttentionFormulas formulas_;
  Captures captures_;
};

// Attention as plain values, which a front end fills and a kernel reshapes.
struct AttentionProblem {
  Tensor query, key, value;
  std::optional<Tensor> mask;
  Expr scale;
  AttentionRules rules = {};
  AttentionFormulas formulas = {};  // At axes_of(score_shape()).

  static AttentionProblem of(const Application& attention);

  Shape score_shape() const;
  Shape result_shape() const;
  prim::Composite composite() const;  // The mask must have its whole shape.

  // [batch, heads, queries, keys] in the compute type, scaled and masked.
  Tensor scores() const;
};

// The mask is broadcast.
Tensor attend(AttentionProblem problem);

// `x` with each head repeated, so that there are `heads`.
Tensor repeat_heads(Tensor x, Expr heads);

}  // namespace ingot
