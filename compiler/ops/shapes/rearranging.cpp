#include "compiler/ops/shapes/rearranging.h"

#include <algorithm>

#include "compiler/ops/checks.h"
#include "compiler/ops/subscripts.h"

namespace ingot {
namespace {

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

}  // namespace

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
    constexpr int64_t short_run = 16;
    if (!(product(last_of(x.shape(), x.rank() - 1 - axis)) < short_run).is_true()) {
      x = view(x, x.shape(), [&](const Index& i) { return with(i, axis, (i[axis] - shifts[at]) % size); });
      continue;
    }
    // Two contiguous parts are faster than a gather of short runs.
    const Expr moved = x.builder().simplify(shifts[at] % x.builder().simplify(max(size, 1)));
    x = concatenate({slice(x, axis, size - moved, moved), slice(x, axis, 0, size - moved)}, axis);
  }
  return x;
}

Tensor triangle(Tensor x, Triangle part, Expr diagonal) {
  expect_rank(x, 2, any_rank, "input");
  return x.builder().map(x.shape(), [&](const Index& i) {
    const Expr offset = i.back() - i[x.rank() - 2];
    return select(part == Triangle::lower ? offset <= diagonal : offset >= diagonal, x.at(i),
                  integer(0, x.dtype()));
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

Tensor pixel_shuffle(Tensor x, Expr factor) {
  expect_rank(x, 3, any_rank, "input");
  const Expr channels = exact_quotient(x.builder(), x.size(-3), factor * factor);
  return image_view(x, {channels, x.size(-2) * factor, x.size(-1) * factor},
                    [&](Expr channel, Expr row, Expr column) {
                      return Index{(channel * factor + row % factor) * factor + column % factor, row / factor,
                                   column / factor};
                    });
}

Tensor pixel_unshuffle(Tensor x, Expr factor) {
  expect_rank(x, 3, any_rank, "input");
  const Shape image{x.size(-3) * factor * factor, exact_quotient(x.builder(), x.size(-2), factor),
                    exact_quotient(x.builder(), x.size(-1), factor)};
  return image_view(x, image, [&](Expr channel, Expr row, Expr column) {
    return Index{channel / (factor * factor), row * factor + channel / factor % factor,
                 column * factor + channel % factor};
  });
}

Tensor channel_shuffle(Tensor x, Expr groups) {
  expect_rank(x, 2, any_rank, "input");
  const Expr per_group = exact_quotient(x.builder(), x.size(1), groups);
  return view(x, x.shape(),
              [&](const Index& i) { return with(i, 1, i[1] % groups * per_group + i[1] / groups); });
}

}  // namespace ingot
