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

// softmax(scale * query . key + mask) . value on [batch, heads, positions, features]. Consecutive query
// heads share a key and value head. The mask, if there is one, is [batch, heads, queries, keys]: boolean
// (true is visible) or additive. The node's one scalar is the scale, a float64.
class Attention final : public Operation {
 public:
  enum Operand : uint8_t { query, key, value, mask };
  static constexpr std::string_view kind = "attention";

  explicit Attention(const AttentionRules& rules) : rules_(rules) {}

  const AttentionRules& rules() const { return rules_; }
  static Expr scale(const prim::Composite& node) { return node.scalars.at(0); }

  std::string_view name() const override { return kind; }
  std::string attributes() const override;
  Tensors compose(const Application& attention) const override;
  Expr work(const std::vector<Shape>& operands, const Shape& result) const override;

 private:
  AttentionRules rules_;
};

// Attention as plain values, which a front end fills and a kernel reshapes.
struct AttentionProblem {
  Tensor query, key, value;
  std::optional<Tensor> mask;
  Expr scale;
  AttentionRules rules = {};

  static AttentionProblem of(const Application& attention);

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
