// The builder's tensor primitives and their shape rules.
#include <algorithm>

#include "compiler/graph/compose.h"
#include "compiler/graph/requirements.h"
#include "compiler/support/error.h"

namespace ingot {
namespace {

Expr as_element(Expr value) { return value.dtype() == DType::index ? cast(value, DType::i64) : value; }

// The sum of booleans is "any", and their product "all".
Reducer for_type(Reducer reducer, DType type) {
  if (type != DType::boolean) return reducer;
  return reducer == Reducer::sum || reducer == Reducer::max ? Reducer::max : Reducer::min;
}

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
  reducer = for_type(reducer, type);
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
  if (mode.combine) mode.combine = for_type(*mode.combine, target.dtype());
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

Tensor Builder::scan(Reducer reducer, Tensor input) {
  if (input.rank() == 0 || input.size(-1).is(1)) return input;
  reducer = for_type(reducer, input.dtype());
  return append_once({static_cast<uint32_t>(input.id()), static_cast<uint32_t>(reducer)},
                     prim::Scan{input.id(), reducer}, input.shape(), input.dtype());
}

Tensor Builder::argsort(Tensor input, bool is_descending, Expr keep) {
  INGOT_ASSERT(input.rank() > 0);
  require(keep >= 0 && keep <= input.size(-1),
          {"cannot take {} of {} sorted elements", {keep, input.size(-1)}});
  return append_once({static_cast<uint32_t>(input.id()), is_descending ? 1U : 0U},
                     prim::ArgSort{input.id(), is_descending},
                     checked_shape(with(input.shape(), input.rank() - 1, keep)), DType::i64);
}

Tensor Builder::matmul(Tensor left, Tensor right) {
  INGOT_ASSERT(left.rank() >= 2 && left.rank() == right.rank());
  require_same_type(left, right);
  require_equal(left.size(-1), right.size(-2), "the inner sizes of a matrix product");
  Shape shape = with(left.shape(), left.rank() - 1, right.size(-1));
  for (int i = 0; i < left.rank() - 2; ++i) {
    shape[i] = require_equal(left.size(i), right.size(i), "the batch sizes of a matrix product");
  }
  return append_once({static_cast<uint32_t>(left.id()), static_cast<uint32_t>(right.id())},
                     prim::Matmul{left.id(), right.id()}, checked_shape(shape), left.dtype());
}

Tensor Builder::convolution(Tensor input, Tensor weight, prim::Window window, int64_t groups) {
  require_same_type(input, weight);
  const auto space = static_cast<size_t>(input.rank() - 2);
  const auto is_positive = [](int64_t value) { return value > 0; };
  if (input.rank() < 3 || weight.rank() != input.rank() || window.stride.size() != space ||
      window.dilation.size() != space || window.padding_before.size() != space ||
      window.padding_after.size() != space || groups < 1 ||
      !std::ranges::all_of(window.stride, is_positive) ||
      !std::ranges::all_of(window.dilation, is_positive)) {
    throw UserError("the ranks, strides, dilations or groups of a convolution do not fit together");
  }
  require_equal(input.size(1), weight.size(1) * groups, "the channels of a convolution's input and weight");
  require(weight.size(0) % groups == 0, {"{} filters cannot form {} groups", {weight.size(0), groups}});
  Shape shape{input.size(0), weight.size(0)};
  for (int i = 0; i < input.rank() - 2; ++i) {
    const Expr padded = input.size(i + 2) + window.padding_before[i] + window.padding_after[i];
    const Expr span = (weight.size(i + 2) - 1) * window.dilation[i] + 1;
    require(span <= padded, {"a convolution's window of {} exceeds its padded input of {}", {span, padded}});
    shape.push_back((padded - span) / window.stride[i] + 1);
  }
  return append(prim::Convolution{input.id(), weight.id(), std::move(window), groups}, checked_shape(shape),
                input.dtype());
}

Tensor Builder::attention(Tensor query, Tensor key, Tensor value, std::optional<Tensor> mask, Expr scale,
                          bool is_causal) {
  INGOT_ASSERT(query.rank() == 4 && key.rank() == 4 && value.rank() == 4);
  require_same_type(query, key);
  require_same_type(query, value);
  require_equal(query.size(0), key.size(0), "the batch sizes of queries and keys");
  require_equal(query.size(3), key.size(3), "the widths of queries and keys");
  for (int i = 0; i < 3; ++i) require_equal(key.size(i), value.size(i), "the sizes of keys and values");
  require(query.size(1) == key.size(1) || (key.size(1) > 0 && query.size(1) % key.size(1) == 0),
          {"{} query heads cannot share {} key heads", {query.size(1), key.size(1)}});
  std::optional<NodeId> mask_id;
  if (mask) mask_id = broadcast_to(*mask, with(query.shape(), 3, key.size(2))).id();
  return append(
      prim::Attention{query.id(), key.id(), value.id(), mask_id, cast(scale, DType::f64), is_causal},
      checked_shape(with(query.shape(), 3, value.size(3))), query.dtype());
}

}  // namespace ingot
