// What the families in shape_operators.h share.
#include "compiler/frontends/aten/shape_operators.h"

#include "compiler/frontends/aten/families.h"

namespace ingot::aten {

void add_shape_operators(Registry& registry) {
  for (const auto add : {add_creation, add_conversions, add_views, add_slicing, add_joining, add_rearranging,
                         add_padding, add_indexing, add_gather_scatter, add_embeddings, add_data_dependent,
                         add_sorting, add_searching, add_convolutions, add_pooling, add_interpolation,
                         add_grid_sampling, add_detection, add_norm_gradients}) {
    add(registry);
  }
}

void expect(bool condition, std::string_view problem) {
  if (!condition) throw UserError("{}", problem);
}

void expect_rank(Tensor x, int lowest, int highest, std::string_view name) {
  if (x.rank() < lowest) {
    throw UserError("'{}' has {} dimensions, but needs at least {}", name, x.rank(), lowest);
  }
  if (x.rank() > highest) {
    throw UserError("'{}' has {} dimensions, but may have at most {}", name, x.rank(), highest);
  }
}

void expect_indices(Tensor indices) {
  if (!is_integer(indices.dtype())) {
    throw UserError("indices must be integers, not {}", name_of(indices.dtype()));
  }
}

Exprs first_of(const Exprs& list, int count) {
  INGOT_ASSERT(count >= 0 && count <= std::ssize(list));
  return {list.begin(), list.begin() + count};
}

Exprs last_of(const Exprs& list, int count) {
  INGOT_ASSERT(count >= 0 && count <= std::ssize(list));
  return {list.end() - count, list.end()};
}

Expr entry_at(const Exprs& list, Expr position) {
  if (list.empty()) return 0;
  Expr entry = list.back();
  for (size_t at = list.size() - 1; at-- > 0;) entry = select(position == at, list[at], entry);
  return entry;
}

void require_same_shape(Builder& builder, const Shape& a, const Shape& b, std::string_view what) {
  if (a.size() != b.size()) throw UserError("{} differ in rank: {} and {}", what, a.size(), b.size());
  for (size_t axis = 0; axis < a.size(); ++axis) builder.require_equal(a[axis], b[axis], what);
}

Expr from_front(Builder& builder, Expr position, Expr size) {
  return builder.simplify(select(position < 0, position + size, position));
}

Tensor zeros(Builder& builder, const Shape& shape, DType type) {
  return full(builder, shape, integer(0, type));
}

Tensor iota(Builder& builder, Expr count) {
  return builder.map({count}, [](const Index& i) { return i[0]; });
}

Tensor flattened(Tensor x) { return reshape(x, {x.numel()}); }

Tensor with_rank(Tensor x, int rank) {
  while (x.rank() < rank) x = unsqueeze(x, 0);
  return x;
}

Tensor assigned_to(Tensor value, const Shape& shape) {
  while (value.rank() > std::ssize(shape)) {
    value.builder().require_equal(value.size(0), 1, "a spare leading size of the assigned value and 1");
    value = pick(value, 0, 0);
  }
  return broadcast_to(value, shape);
}

Expr only_element(Tensor x) {
  x.builder().require(x.numel() == 1, {"expected one element, but the tensor has {}", {x.numel()}});
  return x.at(Index(x.rank(), Expr(0)));
}

Expr evenly_spaced(Expr start, Expr end, Expr steps, Expr position) {
  const DType type = start.dtype();
  const Expr step = (end - start) / cast(max(steps - 1, 1), type);
  // Each half counts from its own end, so both ends are exact.
  return select(position < max(steps / 2, 1), fma(step, cast(position, type), start),
                fma(-step, cast(steps - 1 - position, type), end));
}

Tensor channels_last(Tensor x) { return move_axis(stored(move_axis(x, 1, x.rank() - 1)), x.rank() - 1, 1); }

Tensor take_along_last(Tensor x, Tensor positions) {
  return x.builder().map(positions.shape(), [&](const Index& i) {
    return x.at(with(i, x.rank() - 1, trusted(positions.at(i), x.size(-1))));
  });
}

Tensor take_at(Tensor x, int axis, Tensor positions, Negative negative) {
  const int trailing = x.rank() - axis - 1;
  const Shape shape =
      joined(joined(first_of(x.shape(), axis), positions.shape()), last_of(x.shape(), trailing));
  return x.builder().map(shape, [&](const Index& i) {
    const Expr position = positions.at(last_of(first_of(i, axis + positions.rank()), positions.rank()));
    const Index others = joined(first_of(i, axis), last_of(i, trailing));
    return x.at(inserted(others, axis, subscript(position, x.size(axis), negative)));
  });
}

}  // namespace ingot::aten
