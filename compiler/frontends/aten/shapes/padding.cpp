// Padding with a constant, or with the tensor's own elements.
#include "compiler/frontends/aten/shape_operators.h"

namespace ingot::aten {
namespace {

// What each axis gains at its two ends. A negative amount crops.
struct Margins {
  Exprs before, after;

  // `pairs` starts at the last axis.
  Margins(Tensor x, const Exprs& pairs) : before(x.rank(), Expr(0)), after(before) {
    expect(pairs.size() % 2 == 0 && pairs.size() / 2 <= before.size(),
           "padding must be a pair of sizes for each of the last dimensions");
    for (size_t at = 0; at < pairs.size() / 2; ++at) {
      before[x.rank() - 1 - at] = x.builder().simplify(pairs[2 * at]);
      after[x.rank() - 1 - at] = x.builder().simplify(pairs[2 * at + 1]);
    }
  }
};

Tensor pad_constant(Tensor x, const Exprs& pairs, Expr value) {
  const Margins margins(x, pairs);
  for (int axis = 0; axis < x.rank(); ++axis) {
    const Expr cropped = -min(margins.before[axis], 0) - min(margins.after[axis], 0);
    x.builder().require(cropped <= x.size(axis),
                        {"cannot crop {} from a size of {}", {cropped, x.size(axis)}});
  }
  return pad(x, margins.before, margins.after, cast(value, x.dtype()));
}

enum class Border : uint8_t { reflect, replicate, circular };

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

// The middle of each row is a part of its own, so that it is copied rather than gathered.
Tensor pad_with_itself(Tensor x, const Exprs& pairs, Border border) {
  const Tensor whole = bordered_view(x, Margins(x, pairs), border);
  if (pairs.empty() || !x.builder().proves(pairs[0] >= 0 && pairs[1] >= 0)) return whole;
  const Tensor middle = bordered_view(x, Margins(x, with(with(pairs, 0, 0), 1, 0)), border);
  const int last = x.rank() - 1;
  return concatenate(
      {slice(whole, last, 0, pairs[0]), middle, slice(whole, last, pairs[0] + x.size(last), pairs[1])}, last);
}

Tensor pad_by_mode(const Call& call, std::string_view mode) {
  const Tensor x = call.tensor("self");
  const Exprs pairs = call.sizes(call.has("pad") ? "pad" : "padding");
  if (mode == "constant") return pad_constant(x, pairs, call.has("value") ? call.scalar("value") : 0);
  if (mode == "reflect") return pad_with_itself(x, pairs, Border::reflect);
  if (mode == "replicate") return pad_with_itself(x, pairs, Border::replicate);
  if (mode == "circular") return pad_with_itself(x, pairs, Border::circular);
  throw UserError("unknown padding mode '{}'", mode);
}

Function padding(std::string_view mode) {
  return [mode](const Call& call) { return pad_by_mode(call, mode); };
}

}  // namespace

void add_padding(Registry& registry) {
  registry.add("pad(Tensor self, SymInt[] pad, str mode=\"constant\", float? value=None) -> Tensor",
               [](const Call& call) { return pad_by_mode(call, call.string("mode")); });
  registry.add("constant_pad_nd(Tensor self, SymInt[] pad, Scalar value=0) -> Tensor", padding("constant"));
  registry.add("_pad_circular(Tensor self, SymInt[] pad) -> Tensor", padding("circular"));
  for (const int rank : {1, 2, 3}) {
    const std::string rest =
        fmt::format("_pad{}d(Tensor self, SymInt[{}] padding) -> Tensor", rank, 2 * rank);
    registry.add("reflection" + rest, padding("reflect"));
    registry.add("replication" + rest, padding("replicate"));
  }
}

}  // namespace ingot::aten
