// Recognises dequantisation in a formula, however the model spells it.
#pragma once

#include "compiler/graph/builder.h"

namespace ingot {

// (code - zero) * scales + offset. Each part but the code may be absent.
struct AffineForm {
  Expr code;          // An integer or a float8, or
  NodeId table = -1;  // the position of the value in this vector.
  Expr zero = {};     // int64 if it is whole, and else float32, as the rest are.
  Exprs scales = {};
  Expr offset = {};
};

// `is_shared` tells what may be a scale, zero or offset. Roundings to `precision` are left out.
std::optional<AffineForm> affine_form(const Graph& graph, Expr value, DType precision,
                                      const std::function<bool(Expr)>& is_shared);

// Of float32 factors. Null for none.
Expr multiplied(const Exprs& factors);

// A float before the casts that only widen it, or that round it to `precision`.
Expr narrowest(Expr value, DType precision = DType::f32);

}  // namespace ingot
