// The builder's tensor primitives and their shape rules.
#include <algorithm>

#include "compiler/graph/compose.h"
#include "compiler/graph/operation.h"
#include "compiler/support/error.h"

namespace ingot {
namespace {

Expr as_element(Expr value) { return value.dtype() == DType::index ? cast(value, DType::i64) : value; }

bool is_empty(const Shape& shape) {
  return std::ranges::any_of(shape, [](Expr size) { return size.is(0); });
}

}  // namespace

Shape Builder::checked_shape(const Shape& shape) {
  Shape checked;
  for (const Expr size : shape) {
    INGOT_ASSERT(size.dtype() == DType::index);
    if (size.range().low < 0) require(size >= 0, {"a size is {} but must not be negative", {size}});
    checked.push_back(simplify(size));
  }
  return checked;
}

Tensor Builder::append_once(std::vector<uint32_t> key, Primitive primitive, const Shape& shape, DType type) {
  key.push_back(static_cast<uint32_t>(shape.size()));
  for (const Expr size : shape) key.push_back(size.id());
  key.push_back(static_cast<uint32_t>(primitive.index()));
  for (const Scope& scope : scopes_) {
    if (const auto found = scope.known.find(key); found != scope.known.end()) return tensor(found->second);
  }
  const Tensor result = append(std::move(primitive), shape, type);
  scopes_.back().known.emplace(std::move(key), result.id());
  return result;
}

Tensor Builder::map(const Shape& shape, const Element& element) {
  const Shape sizes = checked_shape(shape);
  const Index axes = axes_of(sizes);
  const Expr value = as_element(element(axes));
  if (value.op() == Op::load && value.mask().is_true() && same(value.subscripts(), axes) &&
      same(graph_[value.source()].shape, sizes)) {
    return tensor(value.source());
  }
  return append_once({value.id()}, prim::Map{value}, sizes, value.dtype());
}

Tensor Builder::stored(Tensor x) {
  const Expr element = x.at(axes_of(x.shape()));
  return append_once({element.id(), 1}, prim::Map{element, true}, x.shape(), x.dtype());
}

Tensor Builder::reduce(Reducer reducer, const Shape& shape, const Shape& extents, const Term& term) {
  return reduce_ragged(
      reducer, shape, [checked = checked_shape(extents)](const Index&) { return checked; }, term);
}

Tensor Builder::reduce_ragged(Reducer reducer, const Shape& shape,
                              const std::function<Shape(const Index&)>& extents, const Term& term) {
  const Shape sizes = checked_shape(shape);
  const Index axes = axes_of(sizes);
  const Shape counts = extents(axes);
  const Expr value = as_element(term(axes, axes_of(counts, static_cast<int>(sizes.size()))));
  const DType type = value.dtype();
  if (is_empty(counts)) return full(*this, sizes, identity_of(reducer, type));
  if (std::ranges::all_of(counts, [](Expr count) { return count.is(1); })) {
    return map(sizes, [&](const Index&) { return value; });
  }
  reducer = reducer_for(reducer, type);
  const Expr wide = cast(value, compute_type(type));
  std::vector<uint32_t> key{static_cast<uint32_t>(counts.size()), wide.id(), static_cast<uint32_t>(reducer)};
  for (const Expr count : counts) key.push_back(count.id());
  return cast(append_once(std::move(key), prim::Reduce{reducer, counts, wide}, sizes, wide.dtype()), type);
}

Tensor Builder::scatter(Tensor target, const Shape& domain, ScatterMode mode,
                        const std::function<Write(const Index&)>& write) {
  const Shape points = checked_shape(domain);
  Write put = write(axes_of(points));
  if (is_empty(points) || is_empty(target.shape()) || put.mask.is_false()) return target;
  const Expr place = target.at(put.index);
  const Index index(place.subscripts().begin(), place.subscripts().end());
  const Expr value = cast(put.value, target.dtype());
  if (mode.combine) mode.combine = reducer_for(*mode.combine, target.dtype());
  const bool is_unique = mode.is_unique || product(points).is(1);
  return append(prim::Scatter{target.id(), points, index, value, put.mask, mode.combine, is_unique},
                target.shape(), target.dtype());
}

void Builder::check(const Shape& domain, const Element& condition, const Element& shown, Message why) {
  const Shape points = checked_shape(domain);
  const Index axes = axes_of(points);
  const Expr holds = condition(axes);
  if (holds.is_true() || is_empty(points)) return;
  const Expr culprit = shown ? cast(shown(axes), DType::i64) : Expr();
  append_once({holds.id()}, prim::Check{points, holds, culprit, std::move(why)}, points, DType::boolean);
}

Tensors Builder::composite(prim::Composite composite, const Shape& shape, DType type) {
  const Operation& operation = *composite.operation;
  for (const NodeId operand : composite.operands) {
    if (is_float8(graph_[operand].dtype) && operation.is_pure() && composite.implementation == nullptr)
      throw UserError("{} is not defined for {}", operation.name(), name_of(graph_[operand].dtype));
  }
  std::vector<uint32_t> key{static_cast<uint32_t>(type), composite.implementation == nullptr ? 0U : 1U};
  for (const char c : fmt::format("{}({})", operation.name(), operation.attributes()))
    key.push_back(static_cast<unsigned char>(c));
  key.push_back(static_cast<uint32_t>(composite.operands.size()));
  key.insert(key.end(), composite.operands.begin(), composite.operands.end());
  for (const Expr scalar : composite.scalars) key.push_back(scalar.id());
  if (!operation.is_pure()) key.push_back(static_cast<uint32_t>(graph_.nodes.size()));

  for (TensorType& result : composite.further_results) result.shape = checked_shape(result.shape);
  const std::vector<TensorType> further = composite.further_results;
  Tensors results{append_once(std::move(key), std::move(composite), checked_shape(shape), type)};
  for (const TensorType& result : further) {
    const prim::Result place{results[0].id(), static_cast<int>(results.size())};
    results.push_back(
        append_once({static_cast<uint32_t>(place.composite), static_cast<uint32_t>(place.position)}, place,
                    result.shape, result.dtype));
  }
  return results;
}

}  // namespace ingot
