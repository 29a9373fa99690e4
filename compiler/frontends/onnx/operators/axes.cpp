#include "compiler/frontends/onnx/operators/axes.h"

#include <algorithm>

#include "compiler/frontends/onnx/registry.h"

namespace ingot::onnx {
namespace {

// Inside a branch, `require` alone would let the builder go on with an impossible axis.
void require_valid(Builder& builder, Expr condition, const Message& why) {
  if (builder.simplify(condition).is_false()) throw UserError("{}", to_string(why));
  builder.require(condition, why);
}

}  // namespace

AxisList::AxisList(Builder& builder, const Exprs& axes, int rank) : rank_(rank) {
  expect(std::ssize(axes) <= rank, "there are more axes than dimensions");
  for (const Expr given : axes) {
    require_valid(builder, given >= -rank && given < rank,
                  {"axis {} is out of range for rank {}", {given, rank}});
    const Expr axis = from_front(builder, given, rank);
    for (const Expr earlier : axes_)
      require_valid(builder, axis != earlier, {"axis {} is listed twice", {axis}});
    axes_.push_back(axis);
  }
}

AxisList AxisList::first(Builder& builder, size_t count, int rank) {
  const Axes axes = identity_order(count);
  return {builder, {axes.begin(), axes.end()}, rank};
}

bool AxisList::is_fixed() const { return std::ranges::all_of(axes_, &Expr::is_constant); }

Axes AxisList::fixed() const {
  expect(is_fixed(), "its axes must be known at compile time");
  Axes axes;
  for (const Expr axis : axes_) axes.push_back(static_cast<int>(axis.range().low));
  return axes;
}

Expr AxisList::has(int axis) const {
  Expr found = boolean(size() == rank_);
  for (const Expr each : axes_) found = found || each == axis;
  return found;
}

Expr AxisList::value_for(int axis, const Exprs& values, Expr otherwise) const {
  if (values.size() != axes_.size())
    throw UserError("{} values are given for {} axes", values.size(), size());
  for (size_t i = 0; i < values.size(); ++i) otherwise = select(axes_[i] == axis, values[i], otherwise);
  return otherwise;
}

Expr AxisList::count_before(int axis) const {
  Expr count = 0;
  for (const Expr each : axes_) count = count + select(each < axis, 1, 0);
  return count;
}

Shape AxisList::removed_from(const Shape& shape) const {
  Shape kept(rank_ - size(), 1);
  for (int axis = 0; axis < rank_; ++axis) {
    for (int place = std::max(axis - size(), 0); place <= axis && place < std::ssize(kept); ++place)
      kept[place] = select(!has(axis) && count_before(axis) == axis - place, shape[axis], kept[place]);
  }
  return kept;
}

Shape AxisList::ones_inserted(const Shape& shape) const {
  Shape longer;
  for (int axis = 0; axis < rank_; ++axis)
    longer.push_back(select(has(axis), 1, entry_at(shape, axis - count_before(axis))));
  return longer;
}

Tensor along(Tensor x, Expr axis, const std::function<Tensor(Tensor, int)>& function) {
  Builder& builder = x.builder();
  const AxisList listed(builder, {axis}, x.rank());
  if (listed.is_fixed()) return function(x, listed.fixed()[0]);
  axis = from_front(builder, axis, x.rank());
  const auto bound = [&](Expr size) { return builder.bind(size, "a size around an axis", {.low = 0}); };
  Expr outer = 1, inner = 1;
  for (int each = 0; each < x.rank(); ++each) {
    outer = outer * select(each < axis, x.size(each), 1);
    inner = inner * select(each > axis, x.size(each), 1);
  }
  const Tensor result =
      function(reshape(x, {bound(outer), bound(entry_at(x.shape(), axis)), bound(inner)}), 1);
  Shape shape;
  for (int each = 0; each < x.rank(); ++each)
    shape.push_back(select(each == axis, result.size(1), x.size(each)));
  return reshape(result, shape);
}

}  // namespace ingot::onnx
