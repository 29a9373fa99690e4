#include "compiler/passes/quantised/coding.h"

#include <algorithm>
#include <numeric>

#include "compiler/expr/index_algebra.h"
#include "compiler/graph/compose.h"
#include "compiler/passes/quantised/affine_form.h"
#include "compiler/passes/quantised/values.h"

namespace ingot {
namespace {

constexpr int64_t least_group = 16;

bool varies_along(Expr value, Expr axis) { return !axis.is_constant() && contains(value, axis); }

// The longest runs of steps in depth along which `value` stays the same, or 0 if they are too short.
int64_t group_of(Expr value, const Coding& coding) {
  if (!varies_along(value, coding.axes[0])) return coding.depth;
  constexpr int64_t most_group = 1024;
  for (int64_t group = std::min(most_group, coding.depth / 2) / least_group * least_group; group > 0;
       group -= least_group) {
    if (coding.depth % group != 0) continue;
    const Expr within = axis(3, group), k = axis(2, coding.depth / group) * group + within;
    if (!contains(substitute(value, {coding.axes.data(), 1}, {&k, 1}), within)) return group;
  }
  return 0;
}

// Where a constant assigns the steps to equal groups, sorts them by it.
Expr with_sorted_groups(Builder& builder, Expr weight, Coding& coding) {
  const Graph& graph = builder.graph();
  const Expr k = coding.axes[0];
  for (const Expr read : collect(weight, Op::load)) {
    const Node& source = graph[read.source()];
    const auto* constant = source.as<prim::Constant>();
    if (constant == nullptr || !constant->keys.empty() || !is_integer(source.dtype) ||
        !same(source.shape, Shape{coding.depth}) || !same(read.subscripts()[0], k))
      continue;
    std::vector<int64_t> order(coding.depth);
    std::iota(order.begin(), order.end(), 0);
    const auto group_at = [&](int64_t step) { return integer_at(source, step); };
    std::ranges::stable_sort(order, {}, group_at);
    const int64_t group = std::ranges::count(order, 0, group_at);
    bool is_even = group > 0 && group % least_group == 0;
    for (int64_t i = 0; is_even && i < coding.depth; ++i) is_even = group_at(order[i]) == i / group;
    if (!is_even) continue;
    Expr step = k;
    if (!std::ranges::is_sorted(order)) {
      coding.order = builder.constant(Bytes::of(order), DType::i64, {coding.depth});
      step = subscript(coding.order->at({k}), coding.depth, Negative::refused);
    }
    return substitute(weight, Exprs{read, k}, Exprs{cast(k / group, read.dtype()), step});
  }
  return weight;
}

// Codes count from 0, and the zero point moves with them: to the middle, if it can.
bool set_integers(const Graph& graph, const AffineForm& form, Coding& coding) {
  const Interval range = range_by_value(graph, form.code);
  constexpr int64_t modest = 1 << 12;
  if (!spans_at_most(range, 256) || range.low < -modest || range.low > modest) return false;
  coding.bits = spans_at_most(range, 16) ? 4 : 8;
  const int64_t levels = int64_t{1} << coding.bits;
  int64_t base = range.low;
  const int64_t fixed_zero = form.zero.is_null() ? 0 : form.zero.as_int().value_or(0);
  for (const int64_t usual : {int64_t{0}, -levels / 2, std::clamp(fixed_zero, -modest, modest) - levels / 2})
    base = range.low >= usual && range.high < usual + levels ? usual : base;
  coding.code = cast(cast(form.code, DType::i32) - base, DType::u8);
  coding.zero = (form.zero.is_null() ? integer(0, DType::i64) : form.zero) - base;
  if (is_float(coding.zero.dtype())) return true;
  const Interval zeros = range_by_value(graph, coding.zero);
  if (zeros.low < -modest || zeros.high > modest) {
    coding.zero = cast(coding.zero, DType::f32);
  } else if (zeros.low == zeros.high) {
    coding.zero = integer(zeros.low, DType::i64);
  } else {
    coding.zero = cast(coding.zero, zeros.low >= 0 && zeros.high < 256 ? DType::u8 : DType::i16);
  }
  return true;
}

bool set_factors(const AffineForm& form, DType precision, Coding& coding) {
  Exprs grouped, whole;
  for (const Expr scale : form.scales)
    (form.offset.is_null() && !varies_along(scale, coding.axes[0]) ? whole : grouped).push_back(scale);
  if (!grouped.empty()) coding.scale = narrowest(multiplied(grouped), precision);
  if (!form.offset.is_null()) coding.offset = narrowest(form.offset, precision);
  coding.column_scale = multiplied(whole);
  for (Expr* part : {&coding.zero, &coding.scale, &coding.offset}) {
    if (part->is_null()) continue;
    if (part->dtype() == DType::f64) *part = cast(*part, DType::f32);
    const int64_t group = group_of(*part, coding);
    if (group == 0) return false;
    coding.group = std::gcd(coding.group, group);
  }
  return true;
}

std::optional<Coding> read_quantised_weights(Builder& builder, Coding coding) {
  const DType precision = coding.code.dtype();
  const Expr weight = with_sorted_groups(builder, coding.code, coding);
  const auto form =
      affine_form(builder.graph(), weight, precision, [&](Expr part) { return group_of(part, coding) != 0; });
  if (!form) return std::nullopt;
  if (form->table >= 0) {
    coding.table = builder.tensor(form->table);
    coding.code = cast(form->code, DType::u8);
    coding.bits = 4;
  } else if (is_float(form->code.dtype())) {
    if (form->code.dtype() == DType::f8e8m0) return std::nullopt;
    coding.code = form->code;
    coding.bits = 8;
  } else if (!set_integers(builder.graph(), *form, coding)) {
    return std::nullopt;
  }
  return set_factors(*form, precision, coding) ? std::optional(coding) : std::nullopt;
}

}  // namespace

Expr Coding::at(Expr part, Expr k, Expr column) const {
  return substitute(part, axes, Index{min(k, depth - 1), min(column, columns - 1)});
}

Coding read_coding(Tensor weights) {
  Builder& builder = weights.builder();
  const Index axes = axes_of(weights.shape());
  Coding coding{weights.size(0).range().low, weights.size(1).range().low, axes,
                through_maps(builder.graph(), weights.at(axes)), bit_width(weights.dtype())};
  if (const auto quantised = read_quantised_weights(builder, coding)) return *quantised;
  if (const Expr narrow = narrowest(coding.code); is_half(narrow.dtype())) coding.code = narrow;
  coding.bits = bit_width(coding.code.dtype());
  return coding;
}

std::optional<Tensor> shared_matrix(Tensor right, const std::function<bool(Tensor)>& is_static) {
  const Shape shape{right.size(-2), right.size(-1)};
  if (!std::ranges::all_of(shape, &Expr::is_constant) || product(shape).is(0)) return std::nullopt;
  const Index axes = axes_of(right.shape());
  const Tensor base = base_of(right);
  if (!is_static(base)) return std::nullopt;
  const Expr element = base.at(index_in(base, right, axes).value_or(Index()));
  const Index matrix_axes(axes.end() - 2, axes.end());
  const Expr first = substitute(element, matrix_axes, Index(2, 0));
  if (first.has_axis() || !collect(element, Op::symbol).empty()) return std::nullopt;
  return right.builder().map(shape, [&](const Index& i) { return substitute(element, matrix_axes, i); });
}

Tensor in_order(Tensor left, const Coding& coding) {
  if (!coding.order) return left;
  const Tensor order = *coding.order;
  return left.builder().map(left.shape(), [&](const Index& i) {
    return left.at(
        with(i, left.rank() - 1, subscript(order.at({i.back()}), coding.depth, Negative::refused)));
  });
}

Expr decoded(Expr code, Expr zero, Expr scale, Expr offset) {
  Expr value = cast(code, DType::f32);
  if (!zero.is_null()) value = value - cast(zero, DType::f32);
  if (!scale.is_null()) value = value * cast(scale, DType::f32);
  return offset.is_null() ? value : value + cast(offset, DType::f32);
}

std::optional<QuantisedOperand> read_quantised(Tensor x, const Index& inner) {
  Builder& builder = x.builder();
  const Index axes = axes_of(x.shape());
  const auto is_bytes = [](const Node& node) { return bit_width(node.dtype) == 8 && !is_view(node); };
  const auto is_shared = [&](Expr part) {
    return std::ranges::none_of(inner, [&](Expr axis) { return varies_along(part, axis); });
  };
  const auto form =
      affine_form(builder.graph(), through_maps(builder.graph(), x.at(axes), is_bytes), x.dtype(), is_shared);
  if (!form || form->table >= 0 || !form->offset.is_null() ||
      (form->code.dtype() != DType::u8 && form->code.dtype() != DType::i8) ||
      (!form->zero.is_null() && is_float(form->zero.dtype())))
    return std::nullopt;
  const int shift = form->code.dtype() == DType::i8 ? 128 : 0;
  const Tensor codes = builder.map(
      x.shape(), [&](const Index& i) { return cast(substitute(form->code, axes, i), DType::u8) ^ shift; });
  const Expr zero = (form->zero.is_null() ? integer(0, DType::i64) : form->zero) + shift,
             scale = multiplied(form->scales);
  if (!is_shared(zero) || (!scale.is_null() && !is_shared(scale))) return std::nullopt;
  return QuantisedOperand{codes, zero, scale};
}

}  // namespace ingot
