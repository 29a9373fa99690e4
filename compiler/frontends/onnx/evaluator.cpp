#include "compiler/frontends/onnx/evaluator.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>

#include "compiler/graph/compose.h"
#include "compiler/support/error.h"
#include "compiler/support/half.h"

namespace ingot::onnx {
namespace {

// Beyond these an element counts as data, which is slower and as right.
constexpr int most_depth = 24, most_steps = 4096, most_parts = 200;

bool is_small(const Shape& shape) {
  return std::ranges::all_of(shape, &Expr::is_constant) &&
         (product(shape) <= Evaluator::most_elements).is_true();
}

std::vector<Index> all_indices(const Shape& shape) {
  std::vector<Index> indices;
  for (int64_t at = 0, count = product(shape).range().low; at < count; ++at)
    indices.push_back(unflatten_index(at, shape));
  return indices;
}

bool is_short(Expr formula) {
  int parts = 0;
  visit(formula, [&](Expr) { ++parts; });
  return parts <= most_parts;
}

Expr stored_element(const Bytes& data, DType type, int64_t place) {
  uint64_t bits = 0;
  std::memcpy(&bits, data.data() + place * byte_size(type), byte_size(type));
  switch (type) {
    case DType::f64: return real(std::bit_cast<double>(bits), type);
    case DType::f32: return real(std::bit_cast<float>(static_cast<uint32_t>(bits)), type);
    case DType::bf16: return real(std::bit_cast<float>(static_cast<uint32_t>(bits << 16)), type);
    case DType::f16: return real(widen_half(static_cast<uint16_t>(bits)), type);
    default: return is_float(type) ? Expr() : integer(static_cast<int64_t>(bits), type);
  }
}

bool is_size_type(DType type) { return type == DType::i64 || type == DType::i32 || type == DType::index; }

// Such as the largest int64, which stands for "to the end". Algebra on it would overflow.
bool has_huge_operand(Expr value) {
  return std::ranges::any_of(value.operands(),
                             [](Expr operand) { return std::abs(operand.as_float().value_or(0)) > 0x1p40; });
}

}  // namespace

std::optional<Exprs> Evaluator::known(Tensor x) {
  if (!is_small(x.shape())) return std::nullopt;
  Exprs elements;
  steps_left_ = most_steps;
  for (const Index& index : all_indices(x.shape())) {
    elements.push_back(element(x.at(index), 0));
    if (elements.back().has_load()) return std::nullopt;
  }
  return elements;
}

Exprs Evaluator::on_host(Tensor x) {
  if (!is_small(x.shape())) {
    throw UserError("a list of sizes, axes or scales must have a fixed length of at most {}, not {}",
                    most_elements, to_string(x.numel()));
  }
  Exprs elements;
  for (const Index& index : all_indices(x.shape())) {
    steps_left_ = most_steps;
    Expr value = element(x.at(index), 0);
    if (value.has_load()) {
      Expr& item = items_[value];
      const std::string name = fmt::format("{}.{}", x.node().origin->node, elements.size());
      if (item.is_null()) item = builder_.item(full(builder_, {}, value), name);
      value = item;
    }
    const DType type = value.dtype();
    elements.push_back(builder_.simplify(is_float(type)     ? cast(value, DType::f64)
                                         : is_integer(type) ? as_index(value)
                                                            : as_condition(value)));
  }
  return elements;
}

void Evaluator::in_block(const std::function<void()>& build) {
  const std::shared_ptr<void> restorer(nullptr, [this, outer = items_](void*) { items_ = outer; });
  build();
}

// Gives a formula without loads, or else one load.
Expr Evaluator::element(Expr read, int depth) {
  if (read.op() != Op::load) return read;
  if (const auto found = elements_.find(read); found != elements_.end()) return found->second;
  const Node& node = builder_.graph()[read.source()];
  const Index index(read.subscripts().begin(), read.subscripts().end());
  for (size_t axis = 0; axis < index.size(); ++axis) {
    if (!index[axis].is_constant() || (index[axis] >= 0 && index[axis] < node.shape[axis]).is_false())
      return read;
  }
  if (!read.mask().is_true() || depth > most_depth || --steps_left_ < 0) return read;
  const Expr value = computed(node, index, depth + 1);
  const bool is_plain = !value.is_null() && (value.op() == Op::load || !value.has_load()) && is_short(value);
  return elements_[read] = is_plain ? value : read;
}

Expr Evaluator::computed(const Node& node, const Index& index, int depth) {
  if (const auto* constant = node.as<prim::Constant>())
    return stored_element(constant->data, node.dtype, flatten_index(index, node.shape).range().low);
  const Index axes = axes_of(node.shape);
  if (const auto* map = node.as<prim::Map>()) return resolved(substitute(map->value, axes, index), depth);
  const auto* fold = node.as<prim::Reduce>();
  if (fold == nullptr || is_float(node.dtype) || !is_small(fold->extents)) return {};
  const Index all_axes = joined(axes, axes_of(fold->extents, static_cast<int>(axes.size())));
  Expr total = identity_of(fold->reducer, node.dtype);
  for (const Index& term : all_indices(fold->extents))
    total = combine(fold->reducer, total,
                    resolved(substitute(fold->value, all_axes, joined(index, term)), depth));
  return total;
}

Expr Evaluator::resolved(Expr formula, int depth) {
  return rewrite_upward(formula, [&](Expr part) { return element(part, depth); });
}

// Sizes do not wrap, so their arithmetic becomes exact, where the prover can follow it.
Expr Evaluator::as_index(Expr value) {
  if (value.dtype() == DType::index || value.is_constant() || !is_size_type(value.dtype()) ||
      has_huge_operand(value))
    return cast(value, DType::index);
  const Expr exact = index_operation(value);
  if (exact.is_null()) return cast(value, DType::index);
  if (value.dtype() == DType::i32) {
    const Message why{"a size of {} does not fit the model's int32", {exact}};
    builder_.require(exact <= INT32_MAX, why);
    builder_.require(exact >= INT32_MIN, why);
  }
  return exact;
}

Expr Evaluator::index_operation(Expr value) {
  const auto operand = [&](size_t position) { return as_index(value.operand(position)); };
  switch (value.op()) {
    case Op::cast: return is_integer(value.operand(0).dtype()) ? operand(0) : Expr();
    case Op::select: return select(as_condition(value.operand(0)), operand(1), operand(2));
    case Op::neg:
    case Op::abs: return apply(value.op(), {operand(0)});
    case Op::add:
    case Op::sub:
    case Op::mul:
    case Op::min:
    case Op::max: return apply(value.op(), {operand(0), operand(1)});
    case Op::div:
    case Op::rem:
    case Op::floor_div:
    case Op::mod: {
      const Expr a = operand(0), b = operand(1);
      const bool truncates = value.op() == Op::div || value.op() == Op::rem;
      if (!builder_.proves(b > 0) || (truncates && !builder_.proves(a >= 0))) return {};
      return value.op() == Op::div || value.op() == Op::floor_div ? a / b : a % b;
    }
    default: return {};
  }
}

Expr Evaluator::as_condition(Expr value) {
  if (value.operands().empty() || has_huge_operand(value) || value.op() == Op::cast) return value;
  const DType type = value.operand(0).dtype();
  if (type != DType::boolean && !is_size_type(type)) return value;
  Exprs operands;
  for (const Expr operand : value.operands())
    operands.push_back(type == DType::boolean ? as_condition(operand) : as_index(operand));
  return apply(value.op(), operands);
}

}  // namespace ingot::onnx
