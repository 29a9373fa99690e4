#include "compiler/passes/quantised/affine_form.h"

#include <cmath>

#include "compiler/expr/interval.h"
#include "compiler/passes/quantised/values.h"

namespace ingot {
namespace {

using Form = std::optional<AffineForm>;

bool fits(Interval range, DType type) {
  return range_of(type).low <= range.low && range.high <= range_of(type).high;
}

Expr single(Expr value) { return cast(value, DType::f32); }

class Reader {
 public:
  Reader(const Graph& graph, DType precision, const std::function<bool(Expr)>& is_shared)
      : graph_(graph), precision_(precision), is_shared_(is_shared) {}

  Form read(Expr value) const {
    if (is_integer(value.dtype())) return read_integer(value);
    if (is_float8(value.dtype())) return AffineForm{value};
    if (!is_float(value.dtype()) ||
        (is_half(value.dtype()) && value.dtype() != precision_ && value.op() != Op::load))
      return std::nullopt;
    switch (value.op()) {
      case Op::cast: return read(value.operand(0));
      case Op::load: return read_table(value);
      case Op::select: return read_choice(value);
      case Op::div:
        return is_shared_(value.operand(1)) ? scaled(value.operand(0), 1 / value.operand(1)) : std::nullopt;
      case Op::sub:
        return is_shared_(value.operand(1)) ? shifted(value.operand(0), value.operand(1), -1) : std::nullopt;
      case Op::mul:
      case Op::add: return read_commuting(value);
      default: return std::nullopt;
    }
  }

 private:
  Form read_commuting(Expr value) const {
    const int shared = is_shared_(value.operand(1)) ? 1 : 0;
    const Expr inner = value.operand(1 - shared), other = value.operand(shared);
    if (!is_shared_(other)) return std::nullopt;
    return value.op() == Op::mul ? scaled(inner, other) : shifted(inner, other, 1);
  }

  AffineForm read_integer(Expr value) const {
    if (value.op() == Op::cast && is_integer(value.operand(0).dtype()) &&
        value.operand(0).dtype() != DType::u64 && fits(value.operand(0).range(), value.dtype()))
      return read_integer(value.operand(0));
    if (value.op() != Op::sub || !is_shared_(value.operand(1)) || value.dtype() == DType::u64) return {value};
    const Interval difference = range_by_value(graph_, value.operand(0)) +
                                range_by_value(graph_, value.operand(1)) * Interval{-1, -1};
    AffineForm form = read_integer(value.operand(0));
    if (!fits(difference, value.dtype()) || !form.zero.is_null()) return {value};
    form.zero = cast(value.operand(1), DType::i64);
    return form;
  }

  Form read_table(Expr value) const {
    const Shape& shape = graph_[value.source()].shape;
    if (shape.size() != 1 || shape[0].range().high > 16 || !value.subscripts()[0].has_load())
      return std::nullopt;
    return AffineForm{.code = value.subscripts()[0], .table = value.source()};
  }

  // Parts that are joined along an axis.
  Form read_choice(Expr value) const {
    const Expr condition = value.operand(0);
    if (condition.has_load()) return std::nullopt;
    const Form a = read(value.operand(1)), b = read(value.operand(2));
    if (!a || !b || a->table != b->table || a->code.dtype() != b->code.dtype() ||
        a->scales.size() != b->scales.size())
      return std::nullopt;
    const auto either = [&](Expr x, Expr y) {
      if (x.is_null() && y.is_null()) return x;
      x = x.is_null() ? integer(0, y.dtype()) : x;
      y = y.is_null() ? integer(0, x.dtype()) : y;
      const Expr narrow_x = narrowest(x), narrow_y = narrowest(y);
      if (narrow_x.dtype() == narrow_y.dtype()) return cast(select(condition, narrow_x, narrow_y), x.dtype());
      return select(condition, single(x), single(y));
    };
    AffineForm form{select(condition, a->code, b->code),
                    a->table,
                    either(a->zero, b->zero),
                    {},
                    either(a->offset, b->offset)};
    for (size_t i = 0; i < a->scales.size(); ++i) form.scales.push_back(either(a->scales[i], b->scales[i]));
    return form;
  }

  Form scaled(Expr inner, Expr factor) const {
    Form form = read(inner);
    if (!form) return form;
    add_factors(factor, form->scales);
    if (!form->offset.is_null()) form->offset = form->offset * single(factor);
    return form;
  }

  // Apart, the factors may be narrower or fewer than their product.
  static void add_factors(Expr factor, Exprs& factors) {
    if (factor.op() != Op::mul) return factors.push_back(single(factor));
    for (const Expr part : factor.operands()) add_factors(part, factors);
  }

  Form shifted(Expr inner, Expr term, int sign) const {
    Form form = read(inner);
    if (!form || form->table >= 0 || is_float(form->code.dtype())) return std::nullopt;
    if (form->scales.empty() && form->zero.is_null() && form->offset.is_null()) {
      const Expr point = whole_if_possible(term);
      form->zero = sign < 0 ? point : -point;
    } else {
      const Expr addend = sign < 0 ? -single(term) : single(term);
      form->offset = form->offset.is_null() ? addend : form->offset + addend;
    }
    return form;
  }

  Expr whole_if_possible(Expr term) const {
    constexpr int64_t exact = 256;  // In every 16-bit float.
    if (const auto number = term.as_float();
        number && std::abs(*number) <= exact && *number == std::round(*number))
      return integer(std::lround(*number), DType::i64);
    Expr source = term;
    while (source.op() == Op::cast && is_float(source.dtype()) &&
           (!is_narrow_float(source.dtype()) || source.dtype() == precision_))
      source = source.operand(0);
    return is_integer(source.dtype()) ? cast(source, DType::i64) : single(term);
  }

  const Graph& graph_;
  DType precision_;
  const std::function<bool(Expr)>& is_shared_;
};

}  // namespace

std::optional<AffineForm> affine_form(const Graph& graph, Expr value, DType precision,
                                      const std::function<bool(Expr)>& is_shared) {
  return Reader(graph, precision, is_shared).read(value);
}

Expr multiplied(const Exprs& factors) {
  Expr all;
  for (const Expr factor : factors) all = all.is_null() ? factor : all * factor;
  return all;
}

Expr narrowest(Expr value, DType precision) {
  Expr best = value;
  while (value.op() == Op::cast && is_float(value.dtype()) && is_float(value.operand(0).dtype())) {
    const bool widens = bit_width(value.operand(0).dtype()) < bit_width(value.dtype());
    if (!widens && value.dtype() != precision) break;
    value = value.operand(0);
    if (bit_width(value.dtype()) <= bit_width(best.dtype())) best = value;
  }
  return best;
}

}  // namespace ingot
