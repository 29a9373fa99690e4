// ONNX's conversions between element types.
#pragma once

#include "compiler/ops/formulas.h"
#include "compiler/support/error.h"

namespace ingot::onnx {

// What is too large for a float8 becomes its largest value, or else infinity or NaN.
inline Expr convert(Expr x, DType type, bool saturates) {
  if (!is_float8(type) || x.dtype() == type) return cast(x, type);
  if (type == DType::f8e8m0) throw UserError("casts to float8e8m0 are not supported");
  x = cast(x, DType::f32);
  const double largest = type == DType::f8e4m3 ? 448 : 57344;
  constexpr double last_that_rounds_down = 464;
  if (saturates) return cast(max(min(x, largest), -largest), type);
  return cast(type == DType::f8e4m3 ? choose(abs(x) > last_that_rounds_down, not_a_number, x) : x, type);
}

}  // namespace ingot::onnx
