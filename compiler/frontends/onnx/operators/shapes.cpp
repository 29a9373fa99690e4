// Views, joins and padding.
#include <algorithm>

#include "compiler/frontends/onnx/operators/axes.h"
#include "compiler/frontends/onnx/registry.h"
#include "compiler/ops/shapes/joining.h"
#include "compiler/ops/shapes/padding.h"
#include "compiler/ops/shapes/reshaping.h"
#include "compiler/ops/shapes/slicing.h"

namespace ingot::onnx {
namespace {

// A number read from data, of which nothing is known.
bool is_unconstrained(Expr size) { return size.op() == Op::symbol && size.range().low < 0; }

Expr bounded(Expr number) {
  return number.is_constant() || is_unconstrained(number) ? clamp(number, -endless, endless) : number;
}

Exprs required(const std::optional<Exprs>& list, std::string_view name) {
  if (!list) throw UserError("'{}' is missing", name);
  return *list;
}

AxisList axes_or_first(const Call& call, size_t position, size_t count, int rank) {
  const auto axes = call.sizes(position, "axes");
  return axes ? AxisList(call.builder(), *axes, rank) : AxisList::first(call.builder(), count, rank);
}

Tensor shape_of(const Call& call) {
  const Shape shape = call.tensor(0).shape();
  const auto rank = std::ssize(shape);
  const auto bound = [&](std::string_view name, int64_t otherwise) {
    const int64_t given = call.integer(name, otherwise);
    return std::clamp<int64_t>(given < 0 ? given + rank : given, 0, rank);
  };
  const int64_t start = bound("start", 0), end = std::max(bound("end", rank), start);
  const Exprs sizes(shape.begin() + start, shape.begin() + end);
  return call.builder().map({sizes.size()}, [&](const Index& i) { return entry_at(sizes, i[0]); });
}

// Any of the sizes may turn out to be the one to infer.
Tensor reshape_by_data(Tensor x, Shape shape) {
  Builder& builder = x.builder();
  Expr others = 1, open = 0;
  for (const Expr size : shape) {
    others = others * select(size == -1, 1, size);
    open = open + select(size == -1, 1, 0);
  }
  builder.require(open == 0 || (open == 1 && others > 0), {"the size of -1 cannot be inferred"});
  for (Expr& size : shape) {
    if (size.range().low < 0)
      size = builder.bind(select(size == -1, x.numel() / max(others, 1), size), "a new size", {.low = 0});
  }
  return reshape(x, shape);
}

Tensor reshape_as_given(const Call& call) {
  const Tensor x = call.tensor(0);
  Shape shape = required(call.sizes(1, "shape"), "shape");
  const bool is_data = std::ranges::any_of(shape, is_unconstrained);
  const bool zero_copies = !call.flag("allowzero");
  for (int axis = 0; zero_copies && axis < std::min<int64_t>(std::ssize(shape), x.rank()); ++axis) {
    const Expr size = shape[axis];
    if (size.is_constant() || is_unconstrained(size)) {
      shape[axis] = select(size == 0, x.size(axis), size);
    } else if (!same(size, x.size(axis))) {
      call.builder().require(size != 0 || x.size(axis) == 0, {"an empty tensor cannot be given this shape"});
    }
  }
  return is_data ? reshape_by_data(x, shape) : reshaped(x, shape);
}

Tensor flatten(const Call& call) {
  const Tensor x = call.tensor(0);
  const int axis = call.integer("axis", 1) == x.rank() ? x.rank() : call.axis(x.rank(), 1);
  return reshape(x, {product(first_of(x.shape(), axis)), product(last_of(x.shape(), x.rank() - axis))});
}

Tensor squeeze(const Call& call) {
  const Tensor x = call.tensor(0);
  const auto given = call.sizes(1, "axes");
  if (!given || given->empty()) return squeezed(x, identity_order(x.rank()));
  const AxisList axes(call.builder(), *given, x.rank());
  for (int axis = 0; axis < x.rank(); ++axis)
    call.builder().require(!axes.has(axis) || x.size(axis) == 1,
                           {"a size of {} cannot be squeezed", {x.size(axis)}});
  return axes.is_fixed() ? squeezed(x, axes.fixed()) : reshape(x, axes.removed_from(x.shape()));
}

Tensor add_axes(const Call& call) {
  Tensor x = call.tensor(0);
  const Exprs given = required(call.sizes(1, "axes"), "axes");
  expect(given.size() <= limits::rank, "there are too many axes");
  const AxisList axes(call.builder(), given, x.rank() + static_cast<int>(given.size()));
  if (!axes.is_fixed()) return reshape(x, axes.ones_inserted(x.shape()));
  Axes ascending = axes.fixed();
  std::ranges::sort(ascending);
  for (const int axis : ascending) x = unsqueeze(x, axis);
  return x;
}

Tensor transposed(const Call& call) {
  const Tensor x = call.tensor(0);
  Axes order = identity_order(x.rank());
  std::ranges::reverse(order);
  if (call.find("perm") != nullptr) std::ranges::copy(call.integers("perm", x.rank(), 0), order.begin());
  return permute(x, order);
}

// Either side's 1 gives way to the other's size.
Tensor expand(const Call& call) {
  Builder& builder = call.builder();
  const Exprs given = call.sizes(1);
  const Tensor x = with_rank(call.tensor(0), static_cast<int>(given.size()));
  Shape shape = joined(Shape(x.rank() - given.size(), 1), given);
  for (int axis = 0; axis < x.rank(); ++axis) {
    const Expr own = builder.simplify(x.size(axis)), wanted = shape[axis];
    builder.require(own == 1 || wanted == 1 || own == wanted,
                    {"a size of {} cannot be broadcast to {}", {own, wanted}});
    shape[axis] = wanted.is_constant() ? select(wanted == 1, own, wanted) : select(own == 1, wanted, own);
  }
  return view(x, shape, [&](Index i) {
    for (int axis = 0; axis < x.rank(); ++axis) {
      if (!builder.proves(shape[axis] == x.size(axis))) i[axis] = min(i[axis], x.size(axis) - 1);
    }
    return i;
  });
}

Tensor slice_axis(Tensor x, int axis, Expr start, Expr end, Expr step) {
  Builder& builder = x.builder();
  if (builder.proves(step > 0)) return python_slice(x, axis, start, end, step);
  builder.require(step != 0, {"a slice's step cannot be 0"});
  const Expr size = x.size(axis), last = select(step > 0, size, size - 1);
  const auto from_start = [&](Expr bound) {
    return bound.is(-endless) ? Expr(-1) : from_front(builder, bound, size);
  };
  start = builder.simplify(clamp(from_start(start), 0, last));
  end = builder.simplify(clamp(from_start(end), select(step > 0, 0, -1), last));
  const Expr length = max(ceil_div(select(step > 0, end - start, start - end), max(abs(step), 1)), 0);
  return slice(x, axis, start, length, step);
}

Tensor sliced(const Call& call) {
  Tensor x = call.tensor(0);
  Exprs starts = required(call.sizes(1, "starts"), "starts"), ends = required(call.sizes(2, "ends"), "ends");
  Exprs steps = call.has(4) ? call.sizes(4) : Exprs(starts.size(), 1);
  for (Exprs* list : {&starts, &ends, &steps}) std::ranges::transform(*list, list->begin(), bounded);
  const AxisList axes = axes_or_first(call, 3, starts.size(), x.rank());
  for (int axis = 0; axis < x.rank(); ++axis) {
    if (axes.has(axis).is_false()) continue;
    x = slice_axis(x, axis, axes.value_for(axis, starts, 0), axes.value_for(axis, ends, endless),
                   axes.value_for(axis, steps, 1));
  }
  return x;
}

Tensors split(const Call& call) {
  const Tensor x = call.tensor(0);
  const int axis = call.axis(x.rank(), 0);
  const int64_t count = call.count("num_outputs", static_cast<int64_t>(call.output_count()));
  expect(count == static_cast<int64_t>(call.output_count()), "num_outputs is not the number of outputs");
  if (const auto lengths = call.sizes(1, "split"); lengths && !lengths->empty())
    return split_by_lengths(x, axis, *lengths);
  Exprs lengths(count, call.builder().simplify(ceil_div(x.size(axis), count)));
  lengths.back() = x.size(axis) - lengths[0] * (count - 1);
  return split_by_lengths(x, axis, lengths);
}

Tensor concat(const Call& call) {
  const Tensors parts = call.tensors();
  const int axis = call.axis(call.tensor(0).rank(), 1);
  for (const Tensor part : parts) require_same_type(parts[0], part);
  return concatenate(parts, axis);
}

// Wider than the axis, it goes on reflecting or wrapping.
Tensor pad_periodically(Tensor x, const Margins& margins, Border border) {
  Shape shape = x.shape();
  for (int axis = 0; axis < x.rank(); ++axis) {
    shape[axis] = shape[axis] + margins.before[axis] + margins.after[axis];
    x.builder().require(x.size(axis) > 0 || shape[axis] == 0, {"an empty axis cannot be padded with itself"});
  }
  return view(x, shape, [&](Index i) {
    for (int axis = 0; axis < x.rank(); ++axis) {
      if (margins.before[axis].is(0) && margins.after[axis].is(0)) continue;
      const Expr last = max(x.size(axis) - 1, 0), position = i[axis] - margins.before[axis];
      i[axis] = border == Border::replicate  ? clamp(position, 0, last)
                : border == Border::circular ? position % (last + 1)
                                             : last - abs(last - position % max(2 * last, 1));
    }
    return i;
  });
}

Tensor padded(const Call& call) {
  Builder& builder = call.builder();
  Tensor x = call.tensor(0);
  const Exprs amounts = required(call.sizes(1, "pads"), "pads");
  const AxisList axes = axes_or_first(call, 3, x.rank(), x.rank());
  expect(std::ssize(amounts) == 2 * axes.size(), "there must be two amounts of padding for each axis");
  Margins margins;
  for (int axis = 0; axis < x.rank(); ++axis) {
    margins.before.push_back(axes.value_for(axis, first_of(amounts, axes.size()), 0));
    margins.after.push_back(axes.value_for(axis, last_of(amounts, axes.size()), 0));
  }
  Expr fill = real(call.number("value", 0), x.dtype());
  if (const auto given = call.optional(2); given && !given->numel().is(0))
    fill = call.known(*given).value_or(Exprs{only_element(*given)}).front();
  const std::string_view mode = call.choice("mode", {"constant", "reflect", "edge", "wrap"});
  if (mode == "constant") return pad(x, margins.before, margins.after, fill);

  bool is_narrow = true;
  for (int axis = 0; axis < x.rank(); ++axis) {
    Expr &before = margins.before[axis], &after = margins.after[axis];
    x = checked_slice(x, axis, max(-before, 0), x.size(axis) + min(before, 0) + min(after, 0));
    before = max(before, 0);
    after = max(after, 0);
    is_narrow = is_narrow && builder.proves(max(before, after) == 0 || max(before, after) < x.size(axis));
  }
  const Border border = mode == "reflect" ? Border::reflect
                        : mode == "edge"  ? Border::replicate
                                          : Border::circular;
  return is_narrow ? pad_with_itself(x, margins, border) : pad_periodically(x, margins, border);
}

Tensor centred(const Call& call) {
  const Tensor x = call.tensor(0);
  const Exprs sizes = call.sizes(1);
  const AxisList axes = axes_or_first(call, 2, x.rank(), x.rank());
  Margins margins;
  for (int axis = 0; axis < x.rank(); ++axis) {
    const Expr gain = axes.value_for(axis, sizes, x.size(axis)) - x.size(axis);
    margins.before.push_back(select(gain < 0, -(-gain / 2), gain / 2));
    margins.after.push_back(gain - margins.before.back());
  }
  return pad_constant(x, margins, integer(0, x.dtype()));
}

Tensor triangular(const Call& call) {
  const Tensor x = call.tensor(0, 2);
  const Expr diagonal = call.has(1) ? bounded(call.size(1)) : 0;
  const bool is_upper = call.flag("upper", true);
  return call.builder().map(x.shape(), [&](const Index& i) {
    const Expr offset = i.back() - i[x.rank() - 2];
    return choose(is_upper ? offset >= diagonal : offset <= diagonal, x.at(i), 0);
  });
}

Tensor depth_to_space(const Call& call) {
  const Tensor x = call.tensor(0, 4, 4);
  const Expr block = call.count("blocksize"), channels = x.size(1) / (block * block);
  const Tensor spread =
      call.choice("mode", {"DCR", "CRD"}) == "DCR"
          ? permute(reshape(x, {x.size(0), block, block, channels, x.size(2), x.size(3)}), {0, 3, 4, 1, 5, 2})
          : permute(reshape(x, {x.size(0), channels, block, block, x.size(2), x.size(3)}),
                    {0, 1, 4, 2, 5, 3});
  return reshape(spread, {x.size(0), channels, x.size(2) * block, x.size(3) * block});
}

Tensor space_to_depth(const Call& call) {
  const Tensor x = call.tensor(0, 4, 4);
  const Expr block = call.count("blocksize"), rows = x.size(2) / block, columns = x.size(3) / block;
  const Axes order =
      call.choice("mode", {"DCR", "CRD"}) == "DCR" ? Axes{0, 3, 5, 1, 2, 4} : Axes{0, 1, 3, 5, 2, 4};
  return reshape(permute(reshape(x, {x.size(0), x.size(1), rows, block, columns, block}), order),
                 {x.size(0), x.size(1) * block * block, rows, columns});
}

}  // namespace

void add_shapes(Registry& registry) {
  registry.add("Shape", shape_of);
  registry.add("Size", [](const Call& call) { return full(call.builder(), {}, call.tensor(0).numel()); });
  registry.add("Reshape", reshape_as_given);
  registry.add("Flatten", flatten);
  registry.add("Squeeze", squeeze);
  registry.add("Unsqueeze", add_axes);
  registry.add("Transpose", transposed);
  registry.add("Expand", expand);
  registry.add("Slice", sliced);
  registry.add("Split", split);
  registry.add("Concat", concat);
  registry.add("Pad", padded);
  registry.add("CenterCropPad", centred);
  registry.add("Trilu", triangular);
  registry.add("DepthToSpace", depth_to_space);
  registry.add("SpaceToDepth", space_to_depth);
  registry.add("Tile", [](const Call& call) {
    const Exprs repeats = call.sizes(1);
    expect(std::ssize(repeats) == call.tensor(0).rank(), "there must be one number of repeats for each axis");
    return tiled(call.tensor(0), repeats);
  });
}

}  // namespace ingot::onnx
