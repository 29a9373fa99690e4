// Views of part of a tensor, writing through them, and splitting.
#include "compiler/frontends/aten/shape_operators.h"

namespace ingot::aten {
namespace {

// No tensor is this long. Python's open-ended slices are saved with bounds beyond it.
constexpr int64_t endless = int64_t{1} << 60;

// Each piece of a split is a value of its own in the file, so a real one has far fewer.
constexpr int64_t most_pieces = 1 << 20;

int cut_axis(const Call& call) {
  const Tensor x = call.tensor("self");
  expect(x.rank() > 0, "a tensor of rank 0 has no dimension to cut");
  return call.axis("dim", x.rank());
}

Tensor part_of(Tensor x, int axis, Expr start, Expr length, Expr step = 1) {
  Builder& builder = x.builder();
  start = builder.simplify(start);
  length = builder.simplify(length);
  if (start.is(0) && step.is(1) && builder.proves(length == x.size(axis))) return x;
  return slice(x, axis, start, length, step);
}

// x[start:end:step]. A bound is clamped only on the side where it matters to a slice that is not empty,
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

Tensor sliced(const Call& call) {
  return python_slice(call.tensor("self"), cut_axis(call), call.has("start") ? call.size("start") : 0,
                      call.has("end") ? call.size("end") : endless, call.size("step"));
}

Tensor selected(const Call& call) {
  const Tensor x = call.tensor("self");
  const int axis = cut_axis(call);
  const Expr index = call.size("index");
  const Message why{"index {} is out of range for a dimension of size {}", {index, x.size(axis)}};
  call.builder().require(index < x.size(axis), why);
  call.builder().require(index >= -x.size(axis), why);
  return pick(x, axis, from_front(call.builder(), index, x.size(axis)));
}

Tensor narrowed(const Call& call) {
  Builder& builder = call.builder();
  const Tensor x = call.tensor("self");
  const int axis = cut_axis(call);
  const Expr given =
      call["start"].as<Tensor>() ? builder.item(call.tensor("start"), "start") : call.size("start");
  expect(given.dtype() == DType::index, "the start must be an integer");
  const Expr start = from_front(builder, given, x.size(axis));
  const Expr length = call.size("length");
  const Message why{"{} elements from {} do not fit a dimension of size {}", {length, given, x.size(axis)}};
  for (const Expr fits : {start >= 0, length >= 0, start <= x.size(axis), start + length <= x.size(axis)}) {
    builder.require(fits, why);
  }
  return part_of(x, axis, start, length);
}

Tensor diagonal(const Call& call) {
  const Tensor x = call.tensor(call.has("A") ? "A" : "self");
  return diagonal_of(x, call.integer("offset"), call.axis("dim1", x.rank()), call.axis("dim2", x.rank()));
}

Tensor unfolded(const Call& call) {
  Builder& builder = call.builder();
  const int axis = call.axis("dimension", call.tensor("self").rank());
  const Tensor x = with_rank(call.tensor("self"), 1);
  const Expr size = call.size("size");
  const Expr step = call.size("step");
  builder.require(step > 0, {"the step must be positive, not {}", {step}});
  builder.require(size <= x.size(axis),
                  {"a window of {} does not fit a dimension of size {}", {size, x.size(axis)}});
  if (call.tensor("self").rank() == 0) return slice(x, 0, 0, size);
  const Shape shape = joined(with(x.shape(), axis, (x.size(axis) - size) / step + 1), {size});
  return view(x, shape,
              [&](const Index& i) { return with(first_of(i, x.rank()), axis, i[axis] * step + i.back()); });
}

// The `_scatter` form of a view operator.
Function scattering(Tensor (*take_part)(const Call&)) {
  return [take_part](const Call& call) {
    const Tensor self = call.tensor("self");
    const Tensor part = take_part(call);
    return write_through(self, part, assigned_to(cast(call.tensor("src"), self.dtype()), part.shape()));
  };
}

// Splitting. The number of pieces cannot change between calls.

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

Tensors split_by_sizes(const Call& call) {
  const Exprs lengths = call.sizes(call.has("split_sizes") ? "split_sizes" : "split_size");
  return split_by_lengths(call.tensor("self"), cut_axis(call), lengths);
}

// `count` pieces of `length`, but for the last, which has the rest.
Tensors split_evenly(Tensor x, int axis, Expr length, int64_t count) {
  Exprs lengths(count, length);
  lengths.back() = x.size(axis) - length * (count - 1);
  return split_by_lengths(x, axis, lengths);
}

Tensors split(const Call& call) {
  const Tensor x = call.tensor("self");
  const int axis = cut_axis(call);
  const Expr length = call.size("split_size");
  call.builder().require(length > 0 || x.size(axis) == 0, {"cannot split into pieces of size {}", {length}});
  const Expr count = max(ceil_div(x.size(axis), call.builder().simplify(max(length, 1))), 1);
  return split_evenly(x, axis, length, piece_count(call.builder(), count));
}

Tensors chunk(const Call& call) {
  Builder& builder = call.builder();
  const Tensor x = call.tensor("self");
  const int axis = cut_axis(call);
  const int64_t chunks = piece_count(builder, call.size("chunks"));
  expect(chunks > 0, "the number of chunks must be positive");
  const Expr size = x.size(axis);
  const Expr length = builder.simplify(ceil_div(size, chunks));
  // Rounding the length up can leave nothing for the last chunks, which eager then omits.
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

Tensors split_along(const Call& call, int axis) {
  const Tensor x = call.tensor("self");
  expect(axis < x.rank(), "the tensor has too few dimensions to be split this way");
  return call.has("sections") ? split_into_sections(x, axis, call.size("sections"))
                              : split_at(x, axis, call.sizes("indices"));
}

Tensors split_by_tensor(const Call& call) {
  Builder& builder = call.builder();
  const Tensor cuts = call.tensor("tensor_indices_or_sections");
  expect_indices(cuts);
  expect_rank(cuts, 0, 1, "tensor_indices_or_sections");
  if (cuts.rank() == 0)
    return split_into_sections(call.tensor("self"), cut_axis(call), builder.item(cuts, "sections"));
  Exprs positions;
  for (int64_t at = 0, count = piece_count(builder, cuts.size(0)); at < count; ++at) {
    positions.push_back(builder.item(pick(cuts, 0, at), "split_position"));
  }
  return split_at(call.tensor("self"), cut_axis(call), positions);
}

Tensors unbind(const Call& call) {
  const Tensor x = call.tensor("self");
  const int axis = cut_axis(call);
  Tensors pieces;
  for (int64_t at = 0, count = piece_count(call.builder(), x.size(axis)); at < count; ++at) {
    pieces.push_back(pick(x, axis, at));
  }
  return pieces;
}

void add_splitting(Registry& registry) {
  // PyTorch's schemas hide that the `unsafe_` forms give views too.
  for (const char* prefix : {"", "unsafe_"}) {
    const auto schema = [&](std::string_view name, std::string_view amount) {
      return fmt::format("{}{}(Tensor(a -> *) self, {}, int dim=0) -> Tensor(a)[]", prefix, name, amount);
    };
    registry.add(schema("split.Tensor", "SymInt split_size"), split);
    registry.add(schema("split_with_sizes", "SymInt[] split_sizes"), split_by_sizes);
    registry.add(schema("chunk", "int chunks"), chunk);
  }
  registry.add("split.sizes(Tensor(a -> *) self, SymInt[] split_size, int dim=0) -> Tensor(a)[]",
               split_by_sizes);
  registry.add("unbind.int(Tensor(a -> *) self, int dim=0) -> Tensor(a)[]", unbind);
  registry.add({"tensor_split.sections(Tensor(a -> *) self, SymInt sections, int dim=0) -> Tensor(a)[]",
                "tensor_split.indices(Tensor(a -> *) self, SymInt[] indices, int dim=0) -> Tensor(a)[]"},
               [](const Call& call) { return split_along(call, cut_axis(call)); });
  registry.add(
      "tensor_split.tensor_indices_or_sections(Tensor(a -> *) self, Tensor tensor_indices_or_sections, "
      "int dim=0) -> Tensor(a)[]",
      split_by_tensor);
  for (const int axis : {0, 1, 2}) {
    const Function function = [axis](const Call& call) {
      const int chosen = axis == 1 && call.tensor("self").rank() == 1 ? 0 : axis;
      const Tensors pieces = split_along(call, chosen);
      if (call.has("sections")) {
        call.builder().require_equal(pieces.front().size(chosen), pieces.back().size(chosen),
                                     "the sections' sizes");
      }
      return pieces;
    };
    const char letter = "vhd"[axis];
    registry.add(fmt::format("{}split.int(Tensor(a -> *) self, int sections) -> Tensor(a)[]", letter),
                 function);
    registry.add(fmt::format("{}split.array(Tensor(a -> *) self, int[] indices) -> Tensor(a)[]", letter),
                 function);
  }
}

}  // namespace

void add_slicing(Registry& registry) {
  registry.add(
      "slice.Tensor(Tensor(a) self, int dim=0, SymInt? start=None, SymInt? end=None, "
      "SymInt step=1) -> Tensor(a)",
      sliced);
  registry.add("select.int(Tensor(a) self, int dim, SymInt index) -> Tensor(a)", selected);
  registry.add("narrow(Tensor(a) self, int dim, SymInt start, SymInt length) -> Tensor(a)", narrowed);
  registry.add("narrow.Tensor(Tensor(a) self, int dim, Tensor start, SymInt length) -> Tensor(a)", narrowed);
  registry.add("diagonal(Tensor(a) self, int offset=0, int dim1=0, int dim2=1) -> Tensor(a)", diagonal);
  registry.add("linalg_diagonal(Tensor(a) A, *, int offset=0, int dim1=-2, int dim2=-1) -> Tensor(a)",
               diagonal);
  registry.add("unfold(Tensor(a) self, int dimension, int size, int step) -> Tensor(a)", unfolded);

  registry.add(
      "slice_scatter(Tensor self, Tensor src, int dim=0, SymInt? start=None, SymInt? end=None, "
      "SymInt step=1) -> Tensor",
      scattering(sliced));
  registry.add("select_scatter(Tensor self, Tensor src, int dim, SymInt index) -> Tensor",
               scattering(selected));
  registry.add("diagonal_scatter(Tensor self, Tensor src, int offset=0, int dim1=0, int dim2=1) -> Tensor",
               scattering(diagonal));
  add_splitting(registry);
}

}  // namespace ingot::aten
