// A matrix of weights in the fewest bits that the graph shows it to need.
#pragma once

#include "compiler/graph/builder.h"

namespace ingot {

// Weight (k, column) is ((code - zero) * scale + offset) * column_scale. The parts are formulas over `axes`,
// and all but the code may be null. The zero, scale and offset are the same for each `group` of steps in
// depth.
struct Coding {
  int64_t depth, columns;
  Index axes;
  Expr code;  // A float, or else a uint8 below 2^bits.
  int bits;
  std::optional<Tensor> table = {};  // The code stands for its element of this vector.
  Expr zero = {};                    // A constant, or of the narrowest type.
  Expr scale = {}, offset = {}, column_scale = {};
  int64_t group = depth;
  std::optional<Tensor> order = {};  // Step k multiplies this column of the left operand.

  bool is_plain() const { return is_float(code.dtype()) && !is_float8(code.dtype()); }
  bool is_codes_alone() const {
    return !table && !order && zero.is_null() && scale.is_null() && offset.is_null() &&
           column_scale.is_null();
  }
  int64_t groups() const { return depth / group; }

  // A part at one place. Those outside the matrix get the nearest that is inside.
  Expr at(Expr part, Expr k, Expr column) const;
};

// `weights` are [depth, columns], of constant and positive sizes. Roundings to their own type may be left
// out.
Coding read_coding(Tensor weights);

// The constant matrix that a product's right operand is, or repeats along its batch axes. Nothing if it is
// empty.
std::optional<Tensor> shared_matrix(Tensor right, const std::function<bool(Tensor)>& is_static);

// `left` with its last axis in the coding's order.
Tensor in_order(Tensor left, const Coding& coding);

// A weight as float32, from parts of which only the first is never null.
Expr decoded(Expr code, Expr zero, Expr scale, Expr offset);

// An operand whose elements are (code - zero) * scale, with bytes for codes, and the rest the same along
// `inner`.
struct QuantisedOperand {
  Tensor codes;  // uint8
  Expr zero;     // int64, at the operand's axes_of.
  Expr scale;    // float32, likewise, or null.
};
std::optional<QuantisedOperand> read_quantised(Tensor x, const Index& inner);

}  // namespace ingot
