#include "compiler/ops/shapes/slicing.h"

#include "compiler/ops/checks.h"
#include "compiler/ops/subscripts.h"
#include "compiler/ops/tensors.h"

namespace ingot {
namespace {

// Each piece of a split is a value of its own in a model's file, so a real one has far fewer.
constexpr int64_t most_pieces = 1 << 20;

Tensor part_of(Tensor x, int axis, Expr start, Expr length, Expr step = 1) {
  Builder& builder = x.builder();
  start = builder.simplify(start);
  length = builder.simplify(length);
  if (start.is(0) && step.is(1) && builder.proves(length == x.size(axis))) return x;
  return slice(x, axis, start, length, step);
}

// `count` pieces of `length`, but for the last, which has the rest.
Tensors split_evenly(Tensor x, int axis, Expr length, int64_t count) {
  Exprs lengths(count, length);
  lengths.back() = x.size(axis) - length * (count - 1);
  return split_by_lengths(x, axis, lengths);
}

}  // namespace

// A bound is clamped only on the side where it matters to a slice that is not empty,
// which keeps subscripts plain.
Tensor python_slice(Tensor x, int axis, Expr start, Expr end, Expr step) {
  Builder& builder = x.builder();
  const Expr size = x.size(axis);
  const auto tamed = [&](Expr bound) {
    const int64_t value = bound.as_int().value_or(0);
    return value >= endless ? size : value <= -endless ? Expr(0) : bound;
  };
  builder.require(step > 0, {"a slice's step must be positive, not {}", {step}});
  if (step.as_int() > endless) step = endless;
  start = tamed(start);
  end = tamed(end);
  start = builder.simplify(select(start < 0, max(start + size, 0), start));
  end = builder.simplify(select(end < 0, end + size, min(end, size)));
  return part_of(x, axis, start, max(ceil_div(end - start, step), 0), step);
}

Tensor checked_pick(Tensor x, int axis, Expr index) {
  const Message why{"index {} is out of range for a dimension of size {}", {index, x.size(axis)}};
  x.builder().require(index < x.size(axis), why);
  x.builder().require(index >= -x.size(axis), why);
  return pick(x, axis, from_front(x.builder(), index, x.size(axis)));
}

Tensor checked_slice(Tensor x, int axis, Expr start, Expr length) {
  Builder& builder = x.builder();
  const Expr first = from_front(builder, start, x.size(axis));
  const Message why{"{} elements from {} do not fit a dimension of size {}", {length, start, x.size(axis)}};
  for (const Expr fits : {first >= 0, length >= 0, first <= x.size(axis), first + length <= x.size(axis)}) {
    builder.require(fits, why);
  }
  return part_of(x, axis, first, length);
}

Tensor windows_along(Tensor input, int axis, Expr size, Expr step) {
  Builder& builder = input.builder();
  const Tensor x = with_rank(input, 1);
  builder.require(step > 0, {"the step must be positive, not {}", {step}});
  builder.require(size <= x.size(axis),
                  {"a window of {} does not fit a dimension of size {}", {size, x.size(axis)}});
  if (input.rank() == 0) return slice(x, 0, 0, size);
  const Shape shape = joined(with(x.shape(), axis, (x.size(axis) - size) / step + 1), {size});
  return view(x, shape,
              [&](const Index& i) { return with(first_of(i, x.rank()), axis, i[axis] * step + i.back()); });
}

int64_t piece_count(Builder& builder, Expr count) {
  const int64_t pieces = builder.require_static(count, "the number of pieces");
  if (pieces < 0 || pieces > most_pieces) throw UserError("cannot split into {} pieces", pieces);
  return pieces;
}

Tensors split_by_lengths(Tensor x, int axis, const Exprs& lengths) {
  Builder& builder = x.builder();
  Exprs starts{0};
  for (const Expr length : lengths) {
    builder.require(length >= 0, {"a piece cannot have the negative size {}", {length}});
    starts.push_back(starts.back() + length);
  }
  builder.require(starts.back() == x.size(axis),
                  {"the pieces add up to {}, but the dimension has size {}", {starts.back(), x.size(axis)}});
  Tensors pieces;
  for (size_t at = 0; at < lengths.size(); ++at) pieces.push_back(part_of(x, axis, starts[at], lengths[at]));
  return pieces;
}

Tensors split_every(Tensor x, int axis, Expr length) {
  x.builder().require(length > 0 || x.size(axis) == 0, {"cannot split into pieces of size {}", {length}});
  const Expr count = max(ceil_div(x.size(axis), x.builder().simplify(max(length, 1))), 1);
  return split_evenly(x, axis, length, piece_count(x.builder(), count));
}

Tensors split_into_chunks(Tensor x, int axis, Expr most) {
  Builder& builder = x.builder();
  const int64_t chunks = piece_count(builder, most);
  expect(chunks > 0, "the number of chunks must be positive");
  const Expr size = x.size(axis);
  const Expr length = builder.simplify(ceil_div(size, chunks));
  // Rounding the length up can leave nothing for the last chunks, which are then omitted.
  const bool has_all = builder.proves(length * chunks == size) ||
                       builder.decide(size == 0 || length * (chunks - 1) < size, true);
  return split_evenly(x, axis, length, has_all ? chunks : piece_count(builder, ceil_div(size, length)));
}

Tensors split_into_sections(Tensor x, int axis, Expr sections) {
  const int64_t count = piece_count(x.builder(), sections);
  expect(count > 0, "the number of sections must be positive");
  Exprs lengths;
  for (int64_t at = 0; at < count; ++at) lengths.push_back(ceil_div(x.size(axis) - at, count));
  return split_by_lengths(x, axis, lengths);
}

Tensors split_at(Tensor x, int axis, const Exprs& positions) {
  Tensors pieces;
  Expr start = 0;
  for (const Expr end : joined(positions, {endless})) {
    pieces.push_back(python_slice(x, axis, start, end, 1));
    start = end;
  }
  return pieces;
}

Tensors unstacked(Tensor x, int axis) {
  Tensors pieces;
  for (int64_t at = 0, count = piece_count(x.builder(), x.size(axis)); at < count; ++at) {
    pieces.push_back(pick(x, axis, at));
  }
  return pieces;
}

}  // namespace ingot
