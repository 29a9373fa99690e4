// Concatenation and padding.
#include "compiler/graph/compose.h"
#include "compiler/support/error.h"

namespace ingot {
namespace {

// The element at `index` of parts [first, last), where part i begins at starts[i].
Expr element_of_parts(const Tensors& parts, const Exprs& starts, int axis, const Index& index, size_t first,
                      size_t last) {
  const Expr position = index[axis];
  if (last - first == 1) {
    return mask_loads(parts[first].at(with(index, axis, position - starts[first])),
                      starts[first] <= position && position < starts[last]);
  }
  const size_t middle = (first + last) / 2;
  return select(position < starts[middle], element_of_parts(parts, starts, axis, index, first, middle),
                element_of_parts(parts, starts, axis, index, middle, last));
}

}  // namespace

Tensor concatenate(const Tensors& parts, int axis) {
  Builder& builder = parts.at(0).builder();
  Shape shape = parts[0].shape();
  Tensors filled;
  Exprs starts{0};
  for (const Tensor part : parts) {
    if (part.rank() != parts[0].rank()) throw UserError("tensors of different ranks cannot be joined");
    for (int i = 0; i < part.rank(); ++i) {
      if (i != axis)
        shape[i] = builder.require_equal(shape[i], part.size(i), "the other sizes of joined tensors");
    }
    if (part.size(axis).is(0)) continue;
    filled.push_back(part);
    starts.push_back(builder.simplify(starts.back() + part.size(axis)));
  }
  if (filled.empty()) return parts[0];
  return builder.map(with(shape, axis, starts.back()), [&](const Index& index) {
    return element_of_parts(filled, starts, axis, index, 0, filled.size());
  });
}

Tensor pad(Tensor x, const Exprs& before, const Exprs& after, Expr fill) {
  Shape shape = x.shape();
  for (int i = 0; i < x.rank(); ++i) shape[i] = before.at(i) + shape[i] + after.at(i);
  return x.builder().map(shape, [&](const Index& index) {
    Index source = index;
    Expr is_inside = boolean(true);
    for (int i = 0; i < x.rank(); ++i) {
      source[i] = index[i] - before[i];
      if (!x.builder().proves(before[i] <= 0)) is_inside = is_inside && source[i] >= 0;
      if (!x.builder().proves(after[i] <= 0)) is_inside = is_inside && source[i] < x.size(i);
    }
    return when(is_inside, x.at(source), cast(fill, x.dtype()));
  });
}

}  // namespace ingot
