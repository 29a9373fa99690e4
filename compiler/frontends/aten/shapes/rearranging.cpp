// Copies with the elements in other places: flips, rolls, triangles, diagonals and shuffles.
#include <algorithm>

#include "compiler/frontends/aten/shape_operators.h"

namespace ingot::aten {
namespace {

Tensor flipped(Tensor x, const Axes& axes) {
  if (x.rank() == 0) return x;
  return view(x, x.shape(), [&](Index i) {
    for (const int axis : axes) i[axis] = x.size(axis) - 1 - i[axis];
    return i;
  });
}

Tensor rolled(Tensor x, const Exprs& shifts, const Axes& axes) {
  expect(shifts.size() == axes.size(), "shifts and dimensions differ in number");
  if (x.rank() == 0) return x;
  for (size_t at = 0; at < axes.size(); ++at) {
    const int axis = axes[at];
    const Expr size = x.size(axis);
    if (axis < x.rank() - 1) {
      x = view(x, x.shape(), [&](const Index& i) { return with(i, axis, (i[axis] - shifts[at]) % size); });
      continue;
    }
    // Along the last axis, two contiguous parts are faster than a gather.
    const Expr moved = x.builder().simplify(shifts[at] % x.builder().simplify(max(size, 1)));
    x = concatenate({slice(x, axis, size - moved, moved), slice(x, axis, 0, size - moved)}, axis);
  }
  return x;
}

Tensor roll(const Call& call) {
  const Tensor x = call.tensor("self");
  const Axes axes = call.axes("dims", x.rank());  // They may repeat.
  if (!axes.empty()) return rolled(x, call.sizes("shifts"), axes);
  return reshape(rolled(flattened(x), call.sizes("shifts"), {0}), x.shape());
}

Tensor rot90(const Call& call) {
  const Tensor x = call.tensor("self");
  const Axes plane = call.axes("dims", x.rank());
  expect(plane.size() == 2 && plane[0] != plane[1], "a rotation needs two different dimensions");
  const int64_t turns = call.integer("k") & 3;
  if (turns % 2 == 0) return turns == 0 ? x : flipped(x, plane);
  return transpose(flipped(x, {plane[turns == 1 ? 1 : 0]}), plane[0], plane[1]);
}

Tensor triangle(const Call& call, bool is_lower) {
  const Tensor x = call.tensor("self");
  expect_rank(x, 2, any_rank, "self");
  const Expr diagonal = call.size("diagonal");
  return call.builder().map(x.shape(), [&](const Index& i) {
    const Expr offset = i.back() - i[x.rank() - 2];
    return select(is_lower ? offset <= diagonal : offset >= diagonal, x.at(i), integer(0, x.dtype()));
  });
}

Tensor on_diagonal(Tensor x, Expr offset, int row_axis, int column_axis) {
  expect(row_axis != column_axis, "a diagonal needs two different dimensions");
  const int low = std::min(row_axis, column_axis);
  const int high = std::max(row_axis, column_axis);
  const Expr side = x.size(-1) + abs(offset);
  const Shape shape = inserted(inserted(first_of(x.shape(), x.rank() - 1), low, side), high, side);
  return x.builder().map(shape, [&](const Index& i) {
    const Index source =
        joined(without(without(i, high), low), {i[offset.as_int() < 0 ? column_axis : row_axis]});
    return when(i[column_axis] - i[row_axis] == offset, x.at(source), integer(0, x.dtype()));
  });
}

Tensor fill_diagonal(const Call& call) {
  const Tensor x = call.tensor("self");
  expect_rank(x, 2, any_rank, "self");
  const bool wraps = call.flag("wrap") && x.rank() == 2;
  return call.builder().map(x.shape(), [&](const Index& i) {
    const Expr row = wraps ? i[0] % (x.size(1) + 1) : i[0];
    Expr is_diagonal = boolean(true);
    for (int axis = 1; axis < x.rank(); ++axis) is_diagonal = is_diagonal && i[axis] == row;
    return select(is_diagonal, cast(call.scalar("fill_value"), x.dtype()), x.at(i));
  });
}

Expr exact_quotient(Builder& builder, Expr size, Expr divisor) {
  builder.require(divisor > 0, {"the factor must be positive, not {}", {divisor}});
  builder.require(size % divisor == 0, {"size {} is not a multiple of {}", {size, divisor}});
  return builder.simplify(size / divisor);
}

// A view that changes only the last three axes: channels, rows and columns.
Tensor image_view(Tensor x, const Shape& image, const std::function<Index(Expr, Expr, Expr)>& source) {
  const int batch = x.rank() - 3;
  return view(x, joined(first_of(x.shape(), batch), image), [&](const Index& i) {
    return joined(first_of(i, batch), source(i[batch], i[batch + 1], i[batch + 2]));
  });
}

Tensor pixel_shuffle(const Call& call) {
  const Tensor x = call.tensor("self");
  expect_rank(x, 3, any_rank, "self");
  const Expr factor = call.size("upscale_factor");
  const Expr channels = exact_quotient(call.builder(), x.size(-3), factor * factor);
  return image_view(x, {channels, x.size(-2) * factor, x.size(-1) * factor},
                    [&](Expr channel, Expr row, Expr column) {
                      return Index{(channel * factor + row % factor) * factor + column % factor, row / factor,
                                   column / factor};
                    });
}

Tensor pixel_unshuffle(const Call& call) {
  const Tensor x = call.tensor("self");
  expect_rank(x, 3, any_rank, "self");
  const Expr factor = call.size("downscale_factor");
  const Shape image{x.size(-3) * factor * factor, exact_quotient(call.builder(), x.size(-2), factor),
                    exact_quotient(call.builder(), x.size(-1), factor)};
  return image_view(x, image, [&](Expr channel, Expr row, Expr column) {
    return Index{channel / (factor * factor), row * factor + channel / factor % factor,
                 column * factor + channel % factor};
  });
}

Tensor channel_shuffle(const Call& call) {
  const Tensor x = call.tensor("self");
  expect_rank(x, 2, any_rank, "self");
  const Expr groups = call.size("groups");
  const Expr per_group = exact_quotient(call.builder(), x.size(1), groups);
  return view(x, x.shape(),
              [&](const Index& i) { return with(i, 1, i[1] % groups * per_group + i[1] / groups); });
}

void add_diagonals(Registry& registry) {
  registry.add("tril(Tensor self, SymInt diagonal=0) -> Tensor",
               [](const Call& call) { return triangle(call, true); });
  registry.add("triu(Tensor self, SymInt diagonal=0) -> Tensor",
               [](const Call& call) { return triangle(call, false); });
  registry.add("diag_embed(Tensor self, int offset=0, int dim1=-2, int dim2=-1) -> Tensor",
               [](const Call& call) {
                 const Tensor x = call.tensor("self");
                 expect_rank(x, 1, any_rank, "self");
                 return on_diagonal(x, call.integer("offset"), call.axis("dim1", x.rank() + 1),
                                    call.axis("dim2", x.rank() + 1));
               });
  registry.add("diagflat(Tensor self, int offset=0) -> Tensor", [](const Call& call) {
    return on_diagonal(flattened(call.tensor("self")), call.integer("offset"), 0, 1);
  });
  registry.add("diag(Tensor self, int diagonal=0) -> Tensor", [](const Call& call) {
    const Tensor x = call.tensor("self");
    expect_rank(x, 1, 2, "self");
    const int64_t offset = call.integer("diagonal");
    return x.rank() == 1 ? on_diagonal(x, offset, 0, 1) : diagonal_of(x, offset, 0, 1);
  });
  registry.add("fill_diagonal_(Tensor(a!) self, Scalar fill_value, bool wrap=False) -> Tensor(a!)",
               fill_diagonal);
}

}  // namespace

void add_rearranging(Registry& registry) {
  registry.add({"flip(Tensor self, int[] dims) -> Tensor", "prims::rev(Tensor a, int[] dims) -> Tensor"},
               [](const Call& call) {
                 const Tensor x = call.tensor(call.has("a") ? "a" : "self");
                 return flipped(x, call.axes("dims", x.rank()));
               });
  registry.add("flipud(Tensor self) -> Tensor",
               [](const Call& call) { return flipped(call.tensor("self"), {0}); });
  registry.add("fliplr(Tensor self) -> Tensor", [](const Call& call) {
    return flipped(call.tensor("self"), {wrap_axis(1, call.tensor("self").rank())});
  });
  registry.add("roll(Tensor self, SymInt[1] shifts, int[1] dims=[]) -> Tensor", roll);
  registry.add("rot90(Tensor self, int k=1, int[] dims=[0,1]) -> Tensor", rot90);
  registry.add("pixel_shuffle(Tensor self, int upscale_factor) -> Tensor", pixel_shuffle);
  registry.add("pixel_unshuffle(Tensor self, int downscale_factor) -> Tensor", pixel_unshuffle);
  registry.add({"channel_shuffle(Tensor self, SymInt groups) -> Tensor",
                "native_channel_shuffle(Tensor self, SymInt groups) -> Tensor"},
               channel_shuffle);
  add_diagonals(registry);
}

}  // namespace ingot::aten
