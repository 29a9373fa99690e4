#include "compiler/ops/shapes/reshaping.h"

#include <algorithm>

#include "compiler/ops/checks.h"
#include "compiler/ops/subscripts.h"
#include "compiler/ops/tensors.h"

namespace ingot {
namespace {

// `shape` with its -1, if it has one, replaced so that it holds `count` elements.
Shape inferred(Builder& builder, Shape shape, Expr count) {
  for (Expr& size : shape) size = builder.simplify(size);
  const auto is_open = [](Expr size) { return size.is(-1); };
  expect(std::ranges::count_if(shape, is_open) <= 1, "only one size can be -1");
  const auto open = std::ranges::find_if(shape, is_open);
  if (open == shape.end()) return shape;
  *open = 1;
  const Expr known = product(shape);
  builder.require(known != 0, {"a size of -1 cannot be inferred when another size is 0"});
  count = builder.simplify(count);
  builder.require(count % known == 0, {"{} elements do not divide into parts of {}", {count, known}});
  *open = builder.simplify(count / known);
  return shape;
}

// Axes `first` to `last` of `x`, replaced by `sizes`.
Tensor reshape_axes(Tensor x, int first, int last, const Shape& sizes) {
  const Expr count = product(last_of(first_of(x.shape(), last + 1), last + 1 - first));
  const Shape middle = inferred(x.builder(), sizes, count);
  x.builder().require_equal(count, product(middle), "the numbers of elements before and after");
  return reshape(x,
                 joined(joined(first_of(x.shape(), first), middle), last_of(x.shape(), x.rank() - last - 1)));
}

}  // namespace

Tensor reshaped(Tensor x, const Shape& shape) { return reshape(x, inferred(x.builder(), shape, x.numel())); }

Tensor flatten_axes(Tensor x, int first, int last) {
  expect(first <= last, "the first dimension to flatten comes after the last");
  return first == last ? with_rank(x, 1) : reshape_axes(x, first, last, {-1});
}

Tensor unflatten_axis(Tensor x, int axis, const Shape& sizes) {
  expect(x.rank() > 0 && !sizes.empty(), "there is no dimension to unflatten");
  return reshape_axes(x, axis, axis, sizes);
}

Tensor squeezed(Tensor x, const Axes& axes) {
  for (int axis = x.rank() - 1; axis >= 0; --axis) {
    if (std::ranges::count(axes, axis) > 0 && x.builder().decide(x.size(axis) == 1)) x = pick(x, axis, 0);
  }
  return x;
}

Tensor expanded(Tensor x, Shape shape) {
  const int added = static_cast<int>(shape.size()) - x.rank();
  expect(added >= 0, "a tensor cannot be expanded to fewer dimensions");
  for (int axis = 0; axis < x.rank(); ++axis) {
    if (shape[added + axis].is(-1)) shape[added + axis] = x.size(axis);
  }
  return broadcast_to(x, shape);
}

Tensor move_axes(Tensor x, const Axes& sources, const Axes& destinations) {
  expect(sources.size() == destinations.size(), "source and destination differ in length");
  if (x.rank() == 0) return x;
  Axes order(x.rank(), -1);
  for (size_t at = 0; at < sources.size(); ++at) order[destinations[at]] = sources[at];
  for (int axis = 0; axis < x.rank(); ++axis) {
    const auto free = std::ranges::find(order, -1);
    if (free != order.end() && std::ranges::count(sources, axis) == 0) *free = axis;
  }
  return permute(x, order);
}

}  // namespace ingot
