#include "compiler/ops/indexing/gather_scatter.h"

#include <algorithm>

#include "compiler/ops/checks.h"
#include "compiler/ops/subscripts.h"
#include "compiler/ops/tensors.h"

namespace ingot {
namespace {

// It shows along which axes an expanded index stays the same.
Expr through_views(Builder& builder, Expr subscript) {
  return rewrite(subscript, [&](Expr part) {
    if (part.op() != Op::load) return Expr();
    const Tensor read = builder.tensor(part.source()), base = base_of(read);
    const auto place = index_in(base, read, {part.subscripts().begin(), part.subscripts().end()});
    return place ? base.at(*place) : part;
  });
}

// How often each element of `x` is written. Axes that every write spans whole have a size of 1.
Tensor write_counts(Tensor x, Places places, int64_t start) {
  Builder& builder = x.builder();
  const Index point = axes_of(places.domain), target = places.locate(point);
  Shape shape = x.shape();
  for (size_t axis = 0; axis < point.size() && point.size() == target.size(); ++axis) {
    const auto uses_axis = [&](Expr subscript) {
      return contains(through_views(builder, subscript), point[axis]);
    };
    if (same(target[axis], point[axis]) && same(places.domain[axis], shape[axis]) &&
        builder.proves(shape[axis] > 1) && std::ranges::count_if(target, uses_axis) == 1)
      shape[axis] = places.domain[axis] = 1;
  }
  return write_at(full(builder, shape, integer(start, DType::i64)), places, everywhere(1), Reducer::sum);
}

}  // namespace

void require_covers(Tensor x, Tensor index, int except) {
  expect(x.rank() == index.rank(), "the index and the tensor differ in rank");
  for (int axis = 0; axis < x.rank(); ++axis) {
    if (axis == except || x.builder().proves(index.size(axis) <= x.size(axis))) continue;
    x.builder().require(
        index.size(axis) <= x.size(axis) || index.numel() == 0,
        {"the index has size {} where the tensor has only {}", {index.size(axis), x.size(axis)}});
  }
}

Places element_places(Tensor x, int axis, Tensor index, Negative negative) {
  expect_indices(index);
  require_covers(x, index, axis);
  check_indices(index, x.size(axis), negative);
  return {index.shape(),
          [=](const Index& i) { return with(i, axis, subscript(index.at(i), x.size(axis), negative)); },
          index.size(axis).is(1)};
}

Places slice_places(Tensor x, int axis, Tensor index, Negative negative) {
  expect_indices(index);
  expect_rank(index, 1, 1, "index");
  check_indices(index, x.size(axis), negative);
  return {
      with(x.shape(), axis, index.size(0)),
      [=](const Index& i) { return with(i, axis, subscript(index.at({i[axis]}), x.size(axis), negative)); },
      index.size(0).is(1)};
}

Places flat_places(Tensor x, Tensor index) {
  expect_indices(index);
  check_indices(index, x.numel(), Negative::wraps);
  return {index.shape(), [=](const Index& i) {
            return unflatten_index(subscript(index.at(i), x.numel(), Negative::wraps), x.shape());
          }};
}

Element everywhere(Expr value) {
  return [value](const Index&) { return value; };
}

Element elements_of(Tensor x) {
  return [x](const Index& i) { return x.at(i); };
}

Tensor read_at(Tensor x, const Places& places) {
  return x.builder().map(places.domain, [&](const Index& i) { return x.at(places.locate(i)); });
}

Tensor write_at(Tensor x, const Places& places, const Element& value, std::optional<Reducer> combine) {
  return x.builder().scatter(x, places.domain, {combine, places.is_unique}, [&](const Index& i) {
    return Write{places.locate(i), cast(value(i), x.dtype())};
  });
}

Tensor fold_at(Tensor x, const Places& places, const Element& value, const Folding& folding) {
  if (folding.rounds_once && is_half(x.dtype())) {
    const auto rounded = [&](const Index& i) { return cast(value(i), x.dtype()); };
    return cast(fold_at(cast(x, DType::f32), places, rounded, folding), x.dtype());
  }
  if (!folding.includes_target) x = write_at(x, places, everywhere(identity_of(folding.reducer, x.dtype())));
  const Tensor folded = write_at(x, places, value, folding.reducer);
  if (!folding.averages) return folded;
  return elementwise(folded, write_counts(x, places, folding.includes_target ? 1 : 0),
                     [&](Expr sum, Expr count) {
                       const DType wide = is_float(x.dtype()) ? compute_type(x.dtype()) : DType::i64;
                       return cast(cast(sum, wide) / cast(max(count, 1), wide), x.dtype());
                     });
}

Tensor unpool(Tensor x, Tensor indices, const Shape& space, std::optional<Reducer> combine) {
  const int leading = x.rank() - static_cast<int>(space.size());
  expect(leading >= 1, "the tensor has too few dimensions for the output size");
  expect_indices(indices);
  require_same_shape(x.builder(), x.shape(), indices.shape(), "the sizes of the values and of the indices");
  check_indices(indices, product(space), Negative::refused);
  const Places places{x.shape(), [&](const Index& i) {
                        return joined(first_of(i, leading),
                                      unflatten_index(trusted(indices.at(i), product(space)), space));
                      }};
  return write_at(zeros(x.builder(), joined(first_of(x.shape(), leading), space), x.dtype()), places,
                  elements_of(x), combine);
}

}  // namespace ingot
