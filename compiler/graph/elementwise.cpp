// Broadcasting and elementwise functions.
#include "compiler/graph/compose.h"
#include "compiler/support/error.h"

namespace ingot {
namespace {

// Whether `size` is to be stretched to `other`. A size that is 1 only for some inputs is guarded to stay so.
bool stretches(Builder& builder, Expr size, Expr other) {
  if (size.is(1)) return true;
  if (size.is_constant() || same(size, other) || builder.proves(size == other)) return false;
  const Expr example = at_example(size == 1 && other != 1);
  const bool is_one =
      builder.proves(size == 1) ||
      (example.is_null() ? size.range().high <= 1 && other.range().high > 1 : example.is_true());
  if (is_one) {
    builder.require(size == 1 || (size == 0 && other == 0),
                    {"a size of {} cannot be broadcast to {}", {size, other}});
  }
  return is_one;
}

// For each axis of `x`, whether it follows its axis of `shape`, rather than being stretched along it.
std::vector<bool> followed_axes(Tensor x, const Shape& shape) {
  const int extra = static_cast<int>(shape.size()) - x.rank();
  if (extra < 0)
    throw UserError("a tensor of rank {} cannot be broadcast to rank {}", x.rank(), shape.size());
  std::vector<bool> followed;
  for (int i = 0; i < x.rank(); ++i) {
    followed.push_back(!stretches(x.builder(), x.size(i), shape[extra + i]));
    if (followed.back())
      x.builder().require_equal(x.size(i), shape[extra + i], "sizes that are broadcast together");
  }
  return followed;
}

Index broadcast_index(const Index& index, const std::vector<bool>& followed) {
  Index source(index.end() - std::ssize(followed), index.end());
  for (size_t i = 0; i < followed.size(); ++i) {
    if (!followed[i]) source[i] = 0;
  }
  return source;
}

}  // namespace

Tensor full(Builder& builder, const Shape& shape, Expr value) {
  return builder.map(shape, [&](const Index&) { return value; });
}

Tensor cast(Tensor x, DType type) {
  if (x.dtype() == type) return x;
  return elementwise(x, [&](Expr value) { return cast(value, type); });
}

Shape broadcast_shapes(Builder& builder, const Shape& a, const Shape& b) {
  if (a.size() < b.size()) return broadcast_shapes(builder, b, a);
  Shape shape = a;
  for (size_t i = 0; i < b.size(); ++i) {
    Expr& size = shape[a.size() - b.size() + i];
    if (b[i].is(1)) continue;
    if (stretches(builder, size, b[i])) {
      size = b[i];
    } else if (!stretches(builder, b[i], size)) {
      size = builder.require_equal(size, b[i], "sizes that are broadcast together");
    }
  }
  return shape;
}

Tensor broadcast_to(Tensor x, const Shape& shape) {
  const std::vector<bool> followed = followed_axes(x, shape);
  return view(x, shape, [&](const Index& index) { return broadcast_index(index, followed); });
}

Tensor elementwise(const Tensors& operands, const std::function<Expr(const Exprs&)>& function) {
  Builder& builder = operands.at(0).builder();
  Shape shape;
  for (const Tensor operand : operands) shape = broadcast_shapes(builder, shape, operand.shape());
  std::vector<std::vector<bool>> followed;
  for (const Tensor operand : operands) followed.push_back(followed_axes(operand, shape));
  return builder.map(shape, [&](const Index& index) {
    Exprs elements;
    for (size_t i = 0; i < operands.size(); ++i) {
      elements.push_back(operands[i].at(broadcast_index(index, followed[i])));
    }
    return function(elements);
  });
}

Tensor elementwise(Tensor x, const std::function<Expr(Expr)>& function) {
  return x.builder().map(x.shape(), [&](const Index& index) { return function(x.at(index)); });
}

Tensor elementwise(Tensor x, Tensor y, const std::function<Expr(Expr, Expr)>& function) {
  return elementwise({x, y}, [&](const Exprs& both) { return function(both[0], both[1]); });
}

Tensor operator+(Tensor x, Tensor y) { return elementwise(x, y, std::plus<Expr>()); }
Tensor operator-(Tensor x, Tensor y) { return elementwise(x, y, std::minus<Expr>()); }
Tensor operator*(Tensor x, Tensor y) { return elementwise(x, y, std::multiplies<Expr>()); }
Tensor operator/(Tensor x, Tensor y) { return elementwise(x, y, std::divides<Expr>()); }

}  // namespace ingot
