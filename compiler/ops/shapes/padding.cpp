#include "compiler/ops/shapes/padding.h"

#include "compiler/graph/compose.h"

namespace ingot {
namespace {

// The element of an axis of `size` that stands at `position`, which may lie in the margins.
Expr source_position(Builder& builder, Border border, Expr position, Expr size, Expr before, Expr after) {
  const Expr widest = max(before, after);
  const Message too_wide{"padding of {} is too wide for a size of {}", {widest, size}};
  if (border == Border::reflect) {
    builder.require(widest < size, too_wide);
    return size - 1 - abs(size - 1 - abs(position));
  }
  if (border == Border::replicate) {
    builder.require(size > 0, too_wide);
    return clamp(position, 0, size - 1);
  }
  const Expr first = max(-before, 0);
  const Expr kept = builder.simplify(size - first + min(after, 0));
  builder.require(widest <= kept && kept >= 0, too_wide);
  return first + (position - first) % kept;
}

Tensor bordered_view(Tensor x, const Margins& margins, Border border) {
  Shape shape;
  for (int axis = 0; axis < x.rank(); ++axis) {
    shape.push_back(margins.before[axis] + x.size(axis) + margins.after[axis]);
  }
  return view(x, shape, [&](Index i) {
    for (int axis = 0; axis < x.rank(); ++axis) {
      const Expr before = margins.before[axis];
      const Expr after = margins.after[axis];
      if (before.is(0) && after.is(0)) continue;
      i[axis] = source_position(x.builder(), border, i[axis] - before, x.size(axis), before, after);
    }
    return i;
  });
}

}  // namespace

Tensor pad_constant(Tensor x, const Margins& margins, Expr value) {
  for (int axis = 0; axis < x.rank(); ++axis) {
    const Expr cropped = -min(margins.before[axis], 0) - min(margins.after[axis], 0);
    x.builder().require(cropped <= x.size(axis),
                        {"cannot crop {} from a size of {}", {cropped, x.size(axis)}});
  }
  return pad(x, margins.before, margins.after, cast(value, x.dtype()));
}

// The middle of each row is a part of its own, so that it is copied rather than gathered.
Tensor pad_with_itself(Tensor x, const Margins& margins, Border border) {
  const Tensor whole = bordered_view(x, margins, border);
  if (x.rank() == 0) return whole;
  const int last = x.rank() - 1;
  const Expr before = margins.before[last];
  const Expr after = margins.after[last];
  if (!x.builder().proves(before >= 0 && after >= 0)) return whole;
  const Tensor middle =
      bordered_view(x, {with(margins.before, last, 0), with(margins.after, last, 0)}, border);
  return concatenate(
      {slice(whole, last, 0, before), middle, slice(whole, last, before + x.size(last), after)}, last);
}

}  // namespace ingot
