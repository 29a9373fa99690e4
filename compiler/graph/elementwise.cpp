// Broadcasting and elementwise functions.
#include <algorithm>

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

Expr broadcast_size(Builder& builder, Expr a, Expr b) {
  if (b.is(1)) return a;
  if (stretches(builder, a, b)) return b;
  if (stretches(builder, b, a)) return a;
  return builder.require_equal(a, b, "sizes that are broadcast together");
}

// Reads a tensor as if it had a shape that it broadcasts to.
class Broadcast {
 public:
  Broadcast(Tensor x, const Shape& shape) {
    const int extra = static_cast<int>(shape.size()) - x.rank();
    if (extra < 0)
      throw UserError("a tensor of rank {} cannot be broadcast to rank {}", x.rank(), shape.size());
    for (int i = 0; i < x.rank(); ++i) {
      is_stretched_.push_back(stretches(x.builder(), x.size(i), shape[extra + i]));
      if (!is_stretched_.back())
        x.builder().require_equal(x.size(i), shape[extra + i], "sizes that are broadcast together");
    }
  }

  Index source_of(const Index& index) const {
    Index source(index.end() - std::ssize(is_stretched_), index.end());
    for (size_t i = 0; i < source.size(); ++i) {
      if (is_stretched_[i]) source[i] = 0;
    }
    return source;
  }

 private:
  std::vector<bool> is_stretched_;
};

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
    size = broadcast_size(builder, size, b[i]);
  }
  return shape;
}

Tensor broadcast_to(Tensor x, const Shape& shape) {
  const Broadcast broadcast(x, shape);
  return view(x, shape, [&](const Index& index) { return broadcast.source_of(index); });
}

Tensor elementwise(const Tensors& operands, const std::function<Expr(const Exprs&)>& function) {
  Builder& builder = operands.at(0).builder();
  Shape shape;
  for (const Tensor operand : operands) shape = broadcast_shapes(builder, shape, operand.shape());
  std::vector<Broadcast> broadcasts;
  for (const Tensor operand : operands) broadcasts.emplace_back(operand, shape);
  return builder.map(shape, [&](const Index& index) {
    Exprs elements;
    for (size_t i = 0; i < operands.size(); ++i) {
      elements.push_back(operands[i].at(broadcasts[i].source_of(index)));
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
