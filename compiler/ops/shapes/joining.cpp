#include "compiler/ops/shapes/joining.h"

#include <utility>

#include "compiler/ops/checks.h"
#include "compiler/ops/composites/scan.h"
#include "compiler/ops/subscripts.h"
#include "compiler/ops/tensors.h"

namespace ingot {

Tensor tiled(Tensor x, const Exprs& repeats) {
  expect(std::ssize(repeats) >= x.rank(), "there are fewer repeats than dimensions");
  x = with_rank(x, static_cast<int>(repeats.size()));
  Shape shape;
  for (int axis = 0; axis < x.rank(); ++axis) {
    x.builder().require(repeats[axis] >= 0, {"cannot repeat {} times", {repeats[axis]}});
    shape.push_back(x.size(axis) * repeats[axis]);
  }
  return view(x, shape, [&](Index i) {
    for (int axis = 0; axis < x.rank(); ++axis) {
      if (!repeats[axis].is(1)) i[axis] = i[axis] % x.size(axis);
    }
    return i;
  });
}

Tensors meshgrid(Tensors vectors, bool is_cartesian) {
  for (Tensor& x : vectors) {
    expect_rank(x, 0, 1, "tensors");
    x = with_rank(x, 1);
  }
  const auto place = [&](size_t at) { return is_cartesian && vectors.size() > 1 && at < 2 ? 1 - at : at; };
  Shape shape(vectors.size());
  for (size_t at = 0; at < vectors.size(); ++at) shape[place(at)] = vectors[at].size(0);
  Tensors grids;
  for (size_t at = 0; at < vectors.size(); ++at) {
    grids.push_back(view(vectors[at], shape, [&](const Index& i) { return Index{i[place(at)]}; }));
  }
  return grids;
}

Tensor combinations(Tensor x, int64_t length, bool may_repeat) {
  Builder& builder = x.builder();
  expect_rank(x, 1, 1, "input");
  expect(length >= 0 && length <= 64, "the length of a combination is out of range");
  if (length == 0) return zeros(builder, {0}, x.dtype());
  const Shape grid(length, x.size(0));
  const Tensor chosen = true_positions(builder.map(grid, [&](const Index& i) {
    Expr ascends = boolean(true);
    for (int at = 1; at < length; ++at)
      ascends = ascends && (may_repeat ? i[at - 1] <= i[at] : i[at - 1] < i[at]);
    return ascends;
  }));
  return builder.map({chosen.size(0), length}, [&](const Index& i) {
    return x.at({entry_at(unflatten_index(trusted(chosen.at({i[0]}), product(grid)), grid), i[1])});
  });
}

Tensor block_diagonal(Tensors blocks) {
  Expr width = 0;
  for (const Tensor block : blocks) {
    expect_rank(block, 2, 2, "tensors");
    width = width + block.size(1);
  }
  Expr before = 0;
  for (Tensor& block : blocks) {
    const Expr start = std::exchange(before, before + block.size(1));
    block = pad(block, {0, start}, {0, width - before}, integer(0, block.dtype()));
  }
  return concatenate(blocks, 0);
}

}  // namespace ingot
