#include "compiler/ops/signals/complex_numbers.h"

#include <algorithm>
#include <numbers>

#include "compiler/ops/formulas.h"

namespace ingot {
namespace {

Tensor part_of(Tensor pairs, int part) {
  const int last = pairs.rank() - 1;
  const Index axes = axes_of(pairs.shape());
  const auto* map = pairs.node().as<prim::Map>();
  if (map == nullptr || map->is_stored || map->value.op() != Op::select) return pick(pairs, last, part);
  const auto element = [&](const Index& index) {
    return substitute(map->value, axes, joined(index, {part}));
  };
  const Shape shape = without(pairs.shape(), last);
  return element(axes_of(shape)).op() == Op::load ? pairs.builder().map(shape, element)
                                                  : pick(pairs, last, part);
}

// The tensor of which `x` is this part.
std::optional<NodeId> picked_from(Tensor x, int part) {
  const auto* map = x.node().as<prim::Map>();
  if (map == nullptr || map->is_stored || map->value.op() != Op::load) return std::nullopt;
  const Tensor pairs = x.builder().tensor(map->value.source());
  const auto are_same = [](Expr a, Expr b) { return same(a, b); };
  const bool is_part = std::ranges::equal(pairs.shape(), joined(x.shape(), {2}), are_same) &&
                       same(map->value, pairs.at(joined(axes_of(x.shape()), {part})));
  return is_part ? std::optional(pairs.id()) : std::nullopt;
}

// A factor of zero wins over an infinite one.
Expr scaled(Expr size, Expr factor) { return select(factor == 0, factor, size * factor); }

}  // namespace

Tensor paired(const ComplexParts& x) {
  const int last = x.real.rank();
  if (const auto pairs = picked_from(x.real, 0), other = picked_from(x.imaginary, 1); pairs && pairs == other)
    return x.real.builder().tensor(*pairs);
  return concatenate({unsqueeze(x.real, last), unsqueeze(x.imaginary, last)}, last);
}

ComplexParts parts_of(Tensor pairs) { return {part_of(pairs, 0), part_of(pairs, 1)}; }

ComplexParts conjugate(const ComplexParts& x) {
  return {x.real, elementwise(x.imaginary, [](Expr part) { return -part; })};
}

ComplexParts complex_map(Builder& builder, const Shape& shape,
                         const std::function<ComplexExpr(const Index&)>& element) {
  return {builder.map(shape, [&](const Index& i) { return element(i).real; }),
          builder.map(shape, [&](const Index& i) { return element(i).imaginary; })};
}

ComplexExpr operator*(ComplexExpr a, ComplexExpr b) {
  return {a.real * b.real - a.imaginary * b.imaginary, a.real * b.imaginary + a.imaginary * b.real};
}

// Smith's method, which squares nothing and so overflows only where the result does.
ComplexExpr operator/(ComplexExpr a, ComplexExpr b) {
  const Expr is_flat = abs(b.real) >= abs(b.imaginary);
  const Expr large = select(is_flat, b.real, b.imaginary), small = select(is_flat, b.imaginary, b.real);
  const Expr ratio = small / large, divisor = large + small * ratio;
  const ComplexExpr dividend = select(is_flat, {a.real + a.imaginary * ratio, a.imaginary - a.real * ratio},
                                      {a.real * ratio + a.imaginary, a.imaginary * ratio - a.real});
  return select(large == 0 && small == 0, {a.real / abs(b.real), a.imaginary / abs(b.imaginary)},
                {dividend.real / divisor, dividend.imaginary / divisor});
}

ComplexExpr select(Expr condition, ComplexExpr a, ComplexExpr b) {
  return {select(condition, a.real, b.real), select(condition, a.imaginary, b.imaginary)};
}

Expr magnitude(ComplexExpr z) { return apply(Op::hypot, {z.real, z.imaginary}); }

Expr phase(ComplexExpr z) { return apply(Op::atan2, {z.imaginary, z.real}); }

ComplexExpr from_polar(Expr magnitude, Expr phase) {
  return {magnitude * cos(phase), magnitude * sin(phase)};
}

ComplexExpr exp(ComplexExpr z) {
  return {exp(z.real) * cos(z.imaginary), scaled(exp(z.real), sin(z.imaginary))};
}

// Near the unit circle, the logarithm of the rounded magnitude has few right digits.
ComplexExpr log(ComplexExpr z) {
  const Expr size = magnitude(z), large = max(abs(z.real), abs(z.imaginary)),
             small = min(abs(z.real), abs(z.imaginary));
  return {
      select(size > 0.7 && size < 1.5, log1p(fma(small, small, (large - 1) * (large + 1))) / 2, log(size)),
      phase(z)};
}

ComplexExpr sqrt(ComplexExpr z) {
  const Expr large = choose(is_infinite(z.imaginary), infinity, sqrt(magnitude(z) / 2 + abs(z.real) / 2));
  const Expr small =
      select(is_infinite(z.imaginary), large, choose(large == 0, 0, abs(z.imaginary) / (2 * large)));
  return {select(z.real >= 0, large, small), copysign(select(z.real >= 0, small, large), z.imaginary)};
}

ComplexExpr sinh(ComplexExpr z) {
  return {apply(Op::sinh, {z.real}) * cos(z.imaginary), scaled(apply(Op::cosh, {z.real}), sin(z.imaginary))};
}

ComplexExpr cosh(ComplexExpr z) {
  return {apply(Op::cosh, {z.real}) * cos(z.imaginary), scaled(apply(Op::sinh, {z.real}), sin(z.imaginary))};
}

ComplexExpr tanh(ComplexExpr z) {
  const Expr rise = tanh(z.real), slope = apply(Op::tan, {z.imaginary});
  const Expr divisor = 1 + square(rise * slope);
  return {rise * (1 + square(slope)) / divisor, slope / square(apply(Op::cosh, {z.real})) / divisor};
}

ComplexExpr root_of_unity(Expr steps, Expr circle, DType type) {
  const Expr quarters = 4 * cast(steps, DType::f64), whole = cast(circle, DType::f64);
  const Expr nearest = apply(Op::round, {quarters / whole}), quadrant = nearest - 4 * floor(nearest / 4);
  const Expr rest = cast((quarters - nearest * whole) / whole * (std::numbers::pi / 2), type);
  const Expr along = cos(rest), across = sin(rest);
  return select(quadrant < 2, select(quadrant == 0, {along, across}, {-across, along}),
                select(quadrant == 2, {-along, -across}, {across, -along}));
}

}  // namespace ingot
