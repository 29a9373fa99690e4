#include "compiler/codegen/printer.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <unordered_set>

#include "compiler/expr/index_algebra.h"
#include "compiler/support/error.h"

namespace ingot::codegen {
namespace {

using fmt::format;

template <class Float, class Bits>
std::string float_text(Float value, std::string_view type, std::string_view suffix,
                       std::string_view bits_suffix) {
  if (!std::isfinite(value))
    return format("bit_cast<{}>({:#x}{})", type, std::bit_cast<Bits>(value), bits_suffix);
  std::string digits = format("{}", value);  // The shortest that reads back exactly.
  if (digits.find_first_of(".e") == std::string::npos) digits += ".0";
  return std::signbit(value) ? format("({}{})", digits, suffix) : format("{}{}", digits, suffix);
}

std::string_view infix_sign(Expr expr) {
  if (expr.dtype() == DType::boolean) return "";
  switch (expr.op()) {
    case Op::add: return " + ";
    case Op::sub: return " - ";
    case Op::mul: return " * ";
    case Op::div: return is_float(expr.dtype()) ? " / " : "";
    case Op::bit_and: return " & ";
    case Op::bit_or: return " | ";
    case Op::bit_xor: return " ^ ";
    default: return "";
  }
}

bool is_one_plus_exponential(Expr sum) {
  const auto has = [&](const auto& test) { return std::ranges::any_of(sum.operands(), test); };
  return sum.op() == Op::add && has([](Expr term) { return term.as_float() == 1.0; }) &&
         has([](Expr term) { return term.op() == Op::exp; });
}

std::string_view function_name(Expr expr) {
  if (expr.dtype() != DType::boolean) return name_of(expr.op());
  switch (expr.op()) {
    case Op::bit_and: return "both";
    case Op::bit_or: return "either";
    case Op::bit_xor: return "differ";
    case Op::bit_not: return "negate";
    default: return name_of(expr.op());
  }
}

std::string cast_text(DType from, DType to, const std::string& value) {
  if (is_narrow_float(to)) return format("round_to<{}>({})", source_name_of(to), value);
  if (register_type(from) == register_type(to)) return value;
  return format("{}<{}>({})", from == DType::boolean ? "from_bool" : "convert", register_type(to), value);
}

std::string bit_cast_text(DType from, DType to, std::string value) {
  if (is_narrow_float(from)) value = format("to_bits<{}>({})", source_name_of(from), value);
  if (is_narrow_float(to))
    return format("from_bits<{}>(bit_cast<u{}>({}))", source_name_of(to), bit_width(to), value);
  return format("bit_cast<{}>({})", source_name_of(to), value);
}

// Division that needs none of the general case's care for signs.
std::optional<std::string> simple_division(Expr expr, const std::vector<std::string>& operands,
                                           bool is_vector) {
  if (expr.dtype() != DType::index || (expr.op() != Op::floor_div && expr.op() != Op::mod))
    return std::nullopt;
  const bool is_quotient = expr.op() == Op::floor_div;
  const Interval divisor = expr.operand(1).range();
  const bool may_be_negative = expr.operand(0).range().low < 0;
  if ((may_be_negative || is_vector) && divisor.low == divisor.high && divisor.low > 0 &&
      std::has_single_bit(static_cast<uint64_t>(divisor.low))) {
    return is_quotient ? format("{} >> {}", operands[0], std::countr_zero(static_cast<uint64_t>(divisor.low)))
                       : format("{} & {}L", operands[0], divisor.low - 1);
  }
  if (may_be_negative || divisor.low < 0) return std::nullopt;
  // Even a divisor whose range excludes 0 may be 0 in a lane that is masked off.
  const std::string safe =
      expr.operand(1).is_constant() ? operands[1] : format("max({0}, decltype({0})(1))", operands[1]);
  const char sign = is_quotient ? '/' : '%';
  return is_vector ? format("{} {} {}", operands[0], sign, safe)
                   : format("i64(u64({}) {} {})", operands[0], sign, safe);
}

}  // namespace

std::string_view register_type(DType type) { return source_name_of(compute_type(type)); }

std::string_view reducer_name(Reducer reducer) {
  constexpr std::array<std::string_view, 4> names{"Sum", "Product", "Min", "Max"};
  return names.at(static_cast<size_t>(reducer));
}

std::string literal_text(Expr constant) {
  const DType type = constant.dtype();
  const double real = constant.as_float().value_or(0);
  if (type == DType::boolean) return constant.is_true() ? "true" : "false";
  if (type == DType::f64) return float_text<double, uint64_t>(real, "f64", "", "UL");
  if (is_float(type)) return float_text<float, uint32_t>(static_cast<float>(real), "f32", "F", "U");
  const int64_t value = constant.as_int().value_or(0);
  if (value == Interval::lowest) return format("{}(1UL << 63)", source_name_of(type));
  if (source_name_of(type) != "i64") return format("{}({}L)", source_name_of(type), value);
  return value < 0 ? format("({}L)", value) : format("{}L", value);
}

void Printer::open(std::string_view header) {
  out_.open(header);
  scopes_.emplace_back();
}

void Printer::close(std::string_view footer) {
  if (scopes_.back().is_vectorised) lane_axis_.reset();
  scopes_.pop_back();
  out_.close(footer);
}

void Printer::name(Expr expr, std::string text) {
  if (!expr.is_constant()) scopes_.back().scalars[expr.node()] = std::move(text);
}

void Printer::vectorise(Expr axis) {
  scopes_.back().is_vectorised = true;
  lane_axis_ = axis;
  varying_ = {{axis.node(), !axis.is_constant()}};
}

void Printer::name_vector(Expr expr, std::string text) {
  scopes_.back().vectors[expr.node()] = std::move(text);
  varying_[expr.node()] = true;
}

const std::string* Printer::find(Names Scope::* names, Expr expr) const {
  for (size_t i = scopes_.size(); i-- > 0;) {
    const Names& known = scopes_[i].*names;
    if (const auto found = known.find(expr.node()); found != known.end()) return &found->second;
  }
  return nullptr;
}

bool Printer::varies(Expr expr) {
  if (!lane_axis_ || !(expr.has_axis() || expr.has_load())) return false;
  if (const auto found = varying_.find(expr.node()); found != varying_.end()) return found->second;
  const bool answer = std::ranges::any_of(expr.operands(), [&](Expr operand) { return varies(operand); });
  return varying_[expr.node()] = answer;
}

// The distance between the elements of neighbouring lanes, or null if it is not always the same.
Expr Printer::lane_stride(Expr offset) {
  const Expr axis = lane_axis_.value_or(0);
  const Expr stride = stride_along(offset, axis);
  return stride.is_null() || varies(stride) || varies(offset - stride * axis) ? Expr() : stride;
}

std::string Printer::define(std::string_view value) {
  std::string variable = format("v{}", next_number_++);
  out_.line("const auto {} = {};", variable, value);
  return variable;
}

std::string Printer::checked_arithmetic(Expr expr, const std::vector<std::string>& operands) {
  std::string variable = format("v{}", next_number_++);
  out_.line("i64 {} = {};", variable, operands[0]);
  for (size_t i = 1; i < operands.size(); ++i) {
    out_.line("if (__builtin_{0}_overflow({1}, {2}, &{1})) {3}", name_of(expr.op()), variable, operands[i],
              dialect_.on_overflow);
  }
  return variable;
}

std::string Printer::operation(Expr expr, const std::vector<std::string>& operands) {
  const DType type = expr.dtype();
  if (expr.op() == Op::cast) {
    const std::string text = cast_text(expr.operand(0).dtype(), type, operands[0]);
    return text == operands[0] ? text : define(text);
  }
  if (expr.op() == Op::bit_cast) return define(bit_cast_text(expr.operand(0).dtype(), type, operands[0]));
  if (dialect_.calls_for_quotients && expr.op() == Op::div && type == DType::f32) {
    if (is_one_plus_exponential(expr.operand(1)))
      return define(format("rough_quotient({})", listed(operands)));
    if (!expr.operand(0).is_constant()) return define(format("quotient({})", listed(operands)));
  }
  const bool is_left_to_call =
      dialect_.divides_in_floats && varies(expr) && !expr.operands().back().is_constant();
  if (const auto text = simple_division(expr, operands, varies(expr)); text && !is_left_to_call)
    return define(*text);
  const bool may_overflow = expr.range().low <= -Interval::highest || expr.range().high == Interval::highest;
  if (!dialect_.on_overflow.empty() && type == DType::index && may_overflow &&
      (expr.op() == Op::add || expr.op() == Op::mul)) {
    return checked_arithmetic(expr, operands);
  }

  if (!dialect_.operators_wrap && is_integer(type) && type != DType::index && may_wrap(expr.op()))
    return define(format("{}({})", name_of(expr.op()), listed(operands)));

  // The host computes with Python's numbers, and so with the same library as Python.
  const bool is_elementary = expr.op() >= Op::exp && expr.op() <= Op::hypot && expr.op() != Op::lgamma;
  if (!dialect_.on_overflow.empty() && type == DType::f64 && is_elementary)
    return define(format("__builtin_{}({})", name_of(expr.op()), listed(operands)));

  std::string text;
  if (const std::string_view sign = infix_sign(expr); !sign.empty()) {
    text = listed(operands, sign);
  } else if (expr.op() == Op::neg || (expr.op() == Op::bit_not && type != DType::boolean)) {
    text = (expr.op() == Op::neg ? "-" : "~") + operands[0];
  } else {
    return define(format("{}({})", function_name(expr), listed(operands)));
  }
  // C++ widens narrow scalars before it computes.
  return define(
      is_integer(type) && byte_size(type) < 4 ? format("convert<{}>({})", source_name_of(type), text) : text);
}

std::string Printer::address(BufferId buffer, Expr offset) {
  return offset.is(0) ? pointer(buffer) : format("{} + {}", pointer(buffer), scalar(offset));
}

std::string Printer::scalar_load(Expr read) {
  INGOT_ASSERT(read.subscripts().size() == 1);
  const std::string from = address(read.source(), read.subscripts()[0]);
  return define(read.mask().is_true() ? format("read({})", from)
                                      : format("read({}, {})", from, scalar(read.mask())));
}

std::string Printer::lane_mask(Expr mask) {
  return mask.is_true() ? "live(span)" : format("both(live(span), {})", vector(mask));
}

std::string Printer::vector_load(Expr read) {
  const Expr offset = read.subscripts()[0];
  const Expr mask = read.mask();
  const Expr stride = lane_stride(offset);
  if (stride.is_null()) {
    const std::string offsets = vector(offset);
    return define(format("gather({}, {}, {})", pointer(read.source()), offsets, lane_mask(mask)));
  }
  const std::string from = address(read.source(), offset);
  if (!stride.is(1)) {
    const std::string distance = scalar(stride);
    return define(format("load_strided({}, {}, {})", from, distance, lane_mask(mask)));
  }
  if (mask.is_true()) return define(format("load({}, span)", from));
  return define(format("load({}, span, {})", from, varies(mask) ? vector(mask) : scalar(mask)));
}

std::string Printer::constant(Expr value, bool is_in_vector) const {
  return dialect_.spell_constant ? dialect_.spell_constant(value, is_in_vector) : literal_text(value);
}

std::string Printer::scalar(Expr expr) {
  if (expr.is_constant()) return constant(expr, /*is_in_vector=*/false);
  if (const std::string* known = find(&Scope::scalars, expr)) return *known;
  if (expr.op() == Op::symbol || expr.op() == Op::axis)
    throw InternalError(to_string(expr) + " is not in scope");
  const bool is_root = dialect_.skips_costly_choices && !choices_;
  if (is_root) choices_.emplace(expr, [&](Expr part) { return find(&Scope::scalars, part) != nullptr; });
  std::optional<std::string> text = branch(expr);
  if (!text) text = expr.op() == Op::load ? scalar_load(expr) : operation(expr, scalars(expr.operands()));
  if (is_root) choices_.reset();
  name(expr, *text);
  return *text;
}

std::optional<std::string> Printer::branch(Expr choice) {
  constexpr int worth_skipping = 40;  // More than any activation costs.
  if (!choices_ || choice.op() != Op::select) return std::nullopt;
  const std::array sides{choices_->side(choice.operand(1)), choices_->side(choice.operand(2))};
  if (std::max(sides[0].cost, sides[1].cost) < worth_skipping) return std::nullopt;
  const std::string condition = scalar(choice.operand(0));
  for (const Choices::Side& side : sides) scalars(side.shared);
  std::string variable = format("v{}", next_number_++);
  out_.line("{} {};", choice.dtype() == DType::boolean ? "bool" : register_type(choice.dtype()), variable);
  for (const int side : {1, 2}) {
    open(side == 1 ? format("if ({})", condition) : "else");
    out_.line("{} = {};", variable, scalar(choice.operand(side)));
    close();
  }
  return variable;
}

std::vector<std::string> Printer::scalars(std::span<const Expr> exprs) {
  std::vector<std::string> texts;
  for (const Expr expr : exprs) texts.push_back(scalar(expr));
  return texts;
}

std::string Printer::vector(Expr expr) {
  if (!varies(expr))
    return format("splat({})", expr.is_constant() ? constant(expr, /*is_in_vector=*/true) : scalar(expr));
  if (const std::string* known = find(&Scope::vectors, expr)) return *known;
  std::string text;
  if (expr.op() == Op::axis) {
    text = define(format("splat({}) + lane_index()", scalar(expr)));
  } else if (expr.op() == Op::load) {
    text = vector_load(expr);
  } else {
    std::vector<std::string> operands;
    for (const Expr operand : expr.operands()) {
      const bool is_uniform_choice = expr.op() == Op::select && operands.empty() && !varies(operand);
      operands.push_back(is_uniform_choice ? scalar(operand) : vector(operand));
    }
    text = operation(expr, operands);
  }
  return scopes_.back().vectors[expr.node()] = text;
}

void Printer::hoist(std::span<const Expr> exprs, std::span<const Expr> pending) {
  std::unordered_set<const ExprNode*> waiting;
  for (const Expr each : pending) {
    if (!each.is_constant()) waiting.insert(each.node());
  }
  const auto waits = [&](Expr expr) { return waiting.contains(expr.node()); };
  for (const Expr root : exprs) {
    visit(root, [&](Expr part) {
      if (waits(part) || std::ranges::any_of(part.operands(), waits)) {
        waiting.insert(part.node());
      } else if (!part.is_constant()) {
        scalar(part);
      }
    });
  }
}

void Printer::store(const Statement& statement) {
  const Expr mask = statement.mask;
  Expr value = statement.value;
  const Expr stride = lane_axis_ ? lane_stride(statement.offset) : Expr(1);
  const bool is_contiguous =
      !stride.is_null() && stride.is(1) && !(statement.combine && dialect_.stores_collide);
  if (statement.combine && is_contiguous) {
    value = combine(*statement.combine, load(statement.buffer, value.dtype(), {&statement.offset, 1}, mask),
                    value);
  }
  // A store rounds by itself.
  if (value.op() == Op::cast && is_narrow_float(value.dtype()) && !statement.combine)
    value = value.operand(0);
  const std::string stored = lane_axis_ ? vector(value) : scalar(value);

  if (!is_contiguous) {
    INGOT_ASSERT(lane_axis_.has_value());
    const std::string function =
        statement.combine ? format("scatter_combine<{}>", reducer_name(*statement.combine)) : "scatter";
    const std::string offsets = vector(statement.offset);
    return out_.line("{}({}, {}, {}, {});", function, pointer(statement.buffer), offsets, stored,
                     lane_mask(mask));
  }
  const std::string to = address(statement.buffer, statement.offset);
  if (varies(mask)) return out_.line("store({}, {}, span, {});", to, stored, vector(mask));
  const std::string condition = mask.is_true() ? "" : format("if ({}) ", scalar(mask));
  if (!lane_axis_) return out_.line("{}write({}, {});", condition, to, stored);
  if (dialect_.streams_when.empty()) return out_.line("{}store({}, {}, span);", condition, to, stored);
  out_.line("{}store_or_stream({}, {}, span, {});", condition, to, stored, dialect_.streams_when);
}

}  // namespace ingot::codegen
