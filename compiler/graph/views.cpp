// Subscript arithmetic, views, and writing through them.
#include <numeric>

#include "compiler/expr/index_algebra.h"
#include "compiler/graph/compose.h"
#include "compiler/graph/operation.h"
#include "compiler/support/error.h"

namespace ingot {
namespace {

Exprs part_of(const Exprs& list, size_t skip_front, size_t skip_back) {
  return {list.begin() + static_cast<ptrdiff_t>(skip_front), list.end() - static_cast<ptrdiff_t>(skip_back)};
}

int last_long_axis(const Shape& shape) {
  int last = static_cast<int>(shape.size()) - 1;
  while (last > 0 && shape[last].is(1)) --last;
  return last;
}

int contiguous_axis_within(const Graph& graph, const Node& node, int depth) {
  if (const auto* composite = node.as<prim::Composite>()) {
    const auto usual = composite->operation->contiguous_axis();
    if (usual && !node.shape[*usual].is(1)) return *usual;
  }
  const auto* map = node.as<prim::Map>();
  const int last = last_long_axis(node.shape);
  if (map == nullptr || map->is_stored || depth == 0 || last < 1) return last;
  // A map is laid out like the operand that it follows along most axes.
  const Exprs loads = collect(map->value, Op::load);
  const auto widest =
      std::ranges::max_element(loads, {}, [](Expr read) { return collect(read, Op::axis).size(); });
  if (widest == loads.end() || widest->subscripts().empty()) return last;
  const Expr moving = widest->subscripts()[contiguous_axis_within(graph, graph[widest->source()], depth - 1)];
  const Exprs axes = collect(moving, Op::axis);
  return axes.empty() ? last : std::ranges::max(axes, {}, &Expr::level).level();
}

// The scatter that `value` is a view of, if that scatter's target holds the very elements of `part`, and
// `value` shows them in the same order.
std::optional<Tensor> scatter_into(Tensor base, Tensor part, Tensor value) {
  const Tensor result = base_of(value);
  const auto* scatter = result.node().as<prim::Scatter>();
  if (scatter == nullptr || !same(result.numel(), part.numel())) return std::nullopt;
  if (result.id() == value.id() && scatter->target == part.id()) return result;
  const Index axes = axes_of(part.shape());
  const auto inner = index_in(result, value, axes);
  const auto place = inner ? index_in(base, base.builder().tensor(scatter->target), *inner) : std::nullopt;
  const auto own_place = index_in(base, part, axes);
  return place && own_place && same(*place, *own_place) ? std::optional(result) : std::nullopt;
}

}  // namespace

Axes identity_order(size_t rank) {
  Axes order(rank);
  std::iota(order.begin(), order.end(), 0);
  return order;
}

Expr flatten_index(const Index& index, const Shape& shape) {
  Expr flat = 0;
  for (size_t i = 0; i < shape.size(); ++i) flat = flat * shape[i] + index[i];
  return recombine(flat);
}

Exprs dense_strides(const Shape& shape, const Axes& order) {
  Exprs strides(shape.size());
  Expr stride = 1;
  for (auto axis = order.rbegin(); axis != order.rend(); ++axis) {
    strides[*axis] = stride;
    stride = stride * shape[*axis];
  }
  return strides;
}

Exprs dense_strides(const Shape& shape) { return dense_strides(shape, identity_order(shape.size())); }

Index unflatten_index(Expr flat, const Shape& shape) {
  Index index(shape.size(), 0);
  size_t outermost = 0;
  while (outermost + 1 < shape.size() && shape[outermost].is(1)) ++outermost;
  for (size_t i = shape.size(); i-- > outermost;) {
    index[i] = i == outermost && !shape[i].is(1) ? flat : flat % shape[i];
    flat = flat / shape[i];
  }
  return index;
}

Exprs with(Exprs list, int position, Expr value) {
  list.at(position) = value;
  return list;
}

Exprs without(Exprs list, int position) {
  INGOT_ASSERT(position >= 0 && position < std::ssize(list));
  list.erase(list.begin() + position);
  return list;
}

Exprs inserted(Exprs list, int position, Expr value) {
  INGOT_ASSERT(position >= 0 && position <= std::ssize(list));
  list.insert(list.begin() + position, value);
  return list;
}

Exprs joined(Exprs first, const Exprs& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

Tensor view(Tensor x, const Shape& shape, const std::function<Index(const Index&)>& source_index) {
  return x.builder().map(shape, [&](const Index& index) { return x.at(source_index(index)); });
}

Tensor reshape(Tensor x, const Shape& shape) {
  Builder& builder = x.builder();
  Shape from;
  Shape to;
  for (const Expr size : x.shape()) from.push_back(builder.simplify(size));
  for (const Expr size : shape) to.push_back(builder.simplify(size));
  builder.require(product(from) == product(to),
                  {"a tensor of {} elements cannot be viewed as one of {}", {product(from), product(to)}});
  // Axes that match at either end need no arithmetic.
  const size_t shared = std::min(from.size(), to.size());
  size_t front = 0;
  size_t back = 0;
  while (front < shared && same(from[front], to[front])) ++front;
  while (front + back < shared && same(from[from.size() - 1 - back], to[to.size() - 1 - back])) ++back;
  return view(x, to, [&](const Index& index) {
    const Expr flat = flatten_index(part_of(index, front, back), part_of(to, front, back));
    const Index head =
        joined(part_of(index, 0, index.size() - front), unflatten_index(flat, part_of(from, front, back)));
    return joined(head, part_of(index, index.size() - back, 0));
  });
}

Tensor permute(Tensor x, const Axes& order) {
  const Axes identity = identity_order(x.rank());
  if (!std::ranges::is_permutation(order, identity)) throw UserError("the dimensions are not a permutation");
  Shape shape;
  for (const int from : order) shape.push_back(x.size(from));
  return view(x, shape, [&](const Index& index) {
    Index source(index.size());
    for (size_t i = 0; i < order.size(); ++i) source[order[i]] = index[i];
    return source;
  });
}

Tensor transpose(Tensor x, int a, int b) {
  if (a == b) return x;
  Axes order = identity_order(x.rank());
  std::swap(order.at(a), order.at(b));
  return permute(x, order);
}

Tensor move_axis(Tensor x, int from, int to) {
  if (from == to) return x;
  Axes order = identity_order(x.rank());
  INGOT_ASSERT(std::min(from, to) >= 0 && std::max(from, to) < x.rank());
  order.erase(order.begin() + from);
  order.insert(order.begin() + to, from);
  return permute(x, order);
}

Tensor unsqueeze(Tensor x, int axis) {
  return view(x, inserted(x.shape(), axis, 1), [&](const Index& index) { return without(index, axis); });
}

Tensor slice(Tensor x, int axis, Expr start, Expr length, Expr step) {
  return view(x, with(x.shape(), axis, length),
              [&](const Index& index) { return with(index, axis, start + index[axis] * step); });
}

Tensor pick(Tensor x, int axis, Expr position) {
  return view(x, without(x.shape(), axis),
              [&](const Index& index) { return inserted(index, axis, position); });
}

Tensor stored(Tensor x) { return x.builder().stored(x); }

int likely_contiguous_axis(const Graph& graph, const Node& node) {
  constexpr int farthest = 24;
  return contiguous_axis_within(graph, node, farthest);
}

int likely_contiguous_axis(Tensor x) { return likely_contiguous_axis(x.builder().graph(), x.node()); }

Tensor base_of(Tensor x) {
  while (is_view(x.node())) x = x.builder().tensor(std::get<prim::Map>(x.node().primitive).value.source());
  return x;
}

std::optional<Index> index_in(Tensor base, Tensor part, const Index& index) {
  Index current = index;
  while (part.id() != base.id()) {
    if (!is_view(part.node())) return std::nullopt;
    const Expr read = substitute(part.node().as<prim::Map>()->value, axes_of(part.shape()), current);
    current.clear();
    for (const Expr subscript : read.subscripts()) current.push_back(recombine(subscript));
    part = part.builder().tensor(read.source());
  }
  return current;
}

Tensor write_through(Tensor base, Tensor part, Tensor value) {
  if (part.id() == base.id()) return value;
  if (value.id() == part.id()) return base;
  Builder& builder = base.builder();
  const auto place_of = [&](Tensor shown, const Index& index) {
    const auto place = index_in(base, shown, index);
    if (!place) throw UserError("this write goes through something that is not a view");
    return *place;
  };
  if (const auto scattered = scatter_into(base, part, value)) {
    const auto* inner = scattered->node().as<prim::Scatter>();
    return builder.scatter(base, inner->domain, {inner->combine, inner->is_unique}, [&](const Index& point) {
      const auto at_point = [&](Expr expr) { return substitute(expr, axes_of(inner->domain), point); };
      Index index;
      for (const Expr subscript : inner->index) index.push_back(at_point(subscript));
      return Write{place_of(builder.tensor(inner->target), index), at_point(inner->value),
                   at_point(inner->mask)};
    });
  }
  // A view that keeps every element in order, such as a reshape, is simply undone.
  const Index axes = axes_of(part.shape());
  if (same(base.numel(), part.numel()) &&
      same(flatten_index(place_of(part, axes), base.shape()), flatten_index(axes, part.shape()))) {
    return reshape(value, base.shape());
  }
  return builder.scatter(base, part.shape(), {.is_unique = true},
                         [&](const Index& index) { return Write{place_of(part, index), value.at(index)}; });
}

}  // namespace ingot
