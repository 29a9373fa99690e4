// Reads an operator's arguments as the kinds that its function asks for.
#include "compiler/frontends/aten/registry.h"
#include "compiler/ops/checks.h"

namespace ingot::aten {
namespace {

template <class T>
const T& expect(const Value& value, std::string_view name, std::string_view kind) {
  if (const T* held = value.as<T>()) return *held;
  if (value.as<Complex>() != nullptr || value.as<std::complex<double>>() != nullptr)
    throw UserError("argument '{}' cannot be complex", name);
  throw UserError("argument '{}' must be {}", name, kind);
}

// Converts each item of a list, or the one value that stands for a list.
template <class Convert>
auto each(const Value& value, Convert convert) {
  std::vector<decltype(convert(value))> results;
  if (const auto* list = value.as<std::vector<Value>>()) {
    for (const Value& item : *list) results.push_back(convert(item));
  } else if (!value.is_none()) {
    results.push_back(convert(value));
  }
  return results;
}

Tensor to_tensor(Builder& builder, const Value& value, std::string_view name) {
  if (const Expr* number = value.as<Expr>()) return full(builder, {}, *number);
  return expect<Tensor>(value, name, "a tensor");
}

Expr to_size(const Value& value, std::string_view name) {
  const Expr number = expect<Expr>(value, name, "an integer");
  if (is_float(number.dtype())) throw UserError("argument '{}' must be an integer", name);
  return cast(number, DType::index);
}

int64_t to_integer(Builder& builder, const Value& value, std::string_view name) {
  const Expr size = to_size(value, name);
  if (const auto known = size.as_int()) return *known;
  return builder.require_static(size, fmt::format("argument '{}'", name));
}

double to_real(Builder& builder, const Value& value, std::string_view name) {
  const Expr number = cast(expect<Expr>(value, name, "a number"), DType::f64);
  if (const auto known = number.as_float()) return *known;
  const Expr example = at_example(number);
  const std::optional<double> known = example.is_null() ? std::nullopt : example.as_float();
  if (!known) throw UserError("argument '{}' must be known at compile time, but depends on data", name);
  builder.require(number == example,
                  {fmt::format("argument '{}' is {{}} but must be {}", name, *known), {number}});
  return *known;
}

}  // namespace

Value::Value(const Tensors& tensors) : variant(std::vector<Value>(tensors.begin(), tensors.end())) {}

const Value& Call::operator[](std::string_view name) const {
  const auto found = arguments_.find(name);
  if (found == arguments_.end()) throw InternalError(fmt::format("the schema has no argument '{}'", name));
  return found->second;
}

bool Call::has(std::string_view name) const {
  const auto found = arguments_.find(name);
  return found != arguments_.end() && !found->second.is_none();
}

Tensor Call::tensor(std::string_view name) const { return to_tensor(builder_, (*this)[name], name); }

std::optional<Tensor> Call::optional_tensor(std::string_view name) const {
  if (!has(name)) return std::nullopt;
  return tensor(name);
}

Tensors Call::tensors(std::string_view name) const {
  return each((*this)[name], [&](const Value& item) { return to_tensor(builder_, item, name); });
}

std::vector<std::optional<Tensor>> Call::optional_tensors(std::string_view name) const {
  return each((*this)[name], [&](const Value& item) -> std::optional<Tensor> {
    if (item.is_none()) return std::nullopt;
    return to_tensor(builder_, item, name);
  });
}

Expr Call::scalar(std::string_view name) const { return expect<Expr>((*this)[name], name, "a number"); }

Expr Call::size(std::string_view name) const { return to_size((*this)[name], name); }

Exprs Call::sizes(std::string_view name) const {
  return each((*this)[name], [&](const Value& item) { return to_size(item, name); });
}

int64_t Call::integer(std::string_view name) const { return to_integer(builder_, (*this)[name], name); }

std::vector<int64_t> Call::integers(std::string_view name) const {
  return each((*this)[name], [&](const Value& item) { return to_integer(builder_, item, name); });
}

double Call::real(std::string_view name) const { return to_real(builder_, (*this)[name], name); }

std::vector<double> Call::reals(std::string_view name) const {
  return each((*this)[name], [&](const Value& item) { return to_real(builder_, item, name); });
}

bool Call::flag(std::string_view name) const {
  if (!has(name)) return false;
  const Expr truth = cast(scalar(name), DType::boolean);
  return truth.is_constant() ? truth.is_true() : builder_.decide(truth);
}

const std::string& Call::string(std::string_view name) const {
  return expect<std::string>((*this)[name], name, "a string");
}

DType Call::dtype(std::string_view name) const { return expect<DType>((*this)[name], name, "a dtype"); }

DType Call::dtype_or(std::string_view name, DType otherwise) const {
  return has(name) ? dtype(name) : otherwise;
}

int Call::axis(std::string_view name, int rank) const { return wrap_axis(integer(name), rank); }

Axes Call::axes(std::string_view name, int rank) const {
  Axes wrapped;
  for (const int64_t axis : integers(name)) wrapped.push_back(wrap_axis(axis, rank));
  return wrapped;
}

}  // namespace ingot::aten
