#include "compiler/frontends/onnx/call.h"

#include <algorithm>

#include "compiler/graph/compose.h"
#include "compiler/ops/checks.h"
#include "compiler/support/error.h"
#include "compiler/support/text.h"

namespace ingot::onnx {
namespace {

int64_t modest(int64_t value, std::string_view name) {
  if (value < INT32_MIN || value > INT32_MAX) throw UserError("the attribute '{}' cannot be {}", name, value);
  return value;
}

template <class T>
T only(const std::vector<T>& values, std::string_view name) {
  if (values.size() != 1) throw UserError("the attribute '{}' has the wrong type", name);
  return values[0];
}

}  // namespace

Tensor Value::tensor() const {
  expect(std::holds_alternative<Tensor>(content), "a tensor is needed, not a sequence or nothing");
  return std::get<Tensor>(content);
}

const Tensors& Value::sequence() const {
  expect(std::holds_alternative<Tensors>(content), "a sequence is needed, not a tensor or nothing");
  return std::get<Tensors>(content);
}

Values values_of(const Tensors& tensors) {
  Values values;
  for (const Tensor tensor : tensors) values.push_back({tensor});
  return values;
}

Tensors tensors_of(const Values& values) {
  Tensors tensors;
  for (const Value& value : values) tensors.push_back(value.tensor());
  return tensors;
}

bool Call::has(size_t position) const {
  read_inputs_.insert(position);
  return position < inputs_.size() && !inputs_[position].is_absent();
}

const Value& Call::value(size_t position) const {
  if (!has(position)) throw UserError("input {} is missing", position);
  return inputs_[position];
}

Tensor Call::tensor(size_t position, int lowest_rank, int highest_rank) const {
  const Tensor x = value(position).tensor();
  expect_rank(x, lowest_rank, highest_rank, fmt::format("input {}", position));
  return x;
}

Tensor Call::floats(size_t position, int lowest_rank, int highest_rank) const {
  const Tensor x = tensor(position, lowest_rank, highest_rank);
  if (!is_float(x.dtype()) || is_float8(x.dtype()))
    throw UserError("input {} cannot hold {}", position, name_of(x.dtype()));
  return x;
}

std::optional<Tensor> Call::optional(size_t position) const {
  return has(position) ? std::optional(tensor(position)) : std::nullopt;
}

Tensors Call::tensors(size_t first) const {
  Tensors all;
  for (size_t position = first; position < inputs_.size(); ++position) all.push_back(tensor(position));
  return all;
}

Exprs Call::sizes(size_t position) const {
  expect_indices(tensor(position));
  return environment_.evaluator().on_host(tensor(position));
}

Exprs Call::reals(size_t position) const { return environment_.evaluator().on_host(floats(position)); }

Expr Call::scalar(size_t position) const {
  const Tensor x = tensor(position);
  return environment_.evaluator().on_host(reshape(x, {}))[0];
}

Expr Call::size(size_t position) const {
  expect_indices(tensor(position));
  return scalar(position);
}

std::optional<Exprs> Call::sizes(size_t position, std::string_view attribute) const {
  if (has(position)) return sizes(position);
  const Attribute* found = find(attribute);
  if (found == nullptr) return std::nullopt;
  return Exprs(found->integers.begin(), found->integers.end());
}

Tensor Call::pointwise(const Tensors& operands, const std::function<Expr(const Exprs&)>& function) const {
  expect(!operands.empty(), "input 0 is missing");
  Exprs literals;
  for (const Tensor operand : operands) {
    const auto elements = operand.numel().is(1) ? known(operand) : std::nullopt;
    literals.push_back(elements ? elements->front() : Expr());
  }
  return elementwise(operands, [&](Exprs elements) {
    for (size_t i = 0; i < elements.size(); ++i) {
      if (!literals[i].is_null()) elements[i] = literals[i];
    }
    return function(elements);
  });
}

const Attribute* Call::find(std::string_view name) const {
  const auto found = attributes_.find(name);
  if (found == attributes_.end()) return nullptr;
  read_attributes_.insert(found->first);
  return found->second;
}

const Attribute& Call::attribute(std::string_view name) const {
  const Attribute* found = find(name);
  if (found == nullptr) throw UserError("the attribute '{}' is missing", name);
  return *found;
}

int64_t Call::integer(std::string_view name, std::optional<int64_t> otherwise) const {
  return otherwise && find(name) == nullptr ? *otherwise : modest(only(attribute(name).integers, name), name);
}

int64_t Call::count(std::string_view name, std::optional<int64_t> otherwise) const {
  const int64_t value = integer(name, otherwise);
  if (value < 1) throw UserError("the attribute '{}' must be positive, not {}", name, value);
  return value;
}

double Call::number(std::string_view name, double otherwise) const {
  return find(name) == nullptr ? otherwise : only(attribute(name).numbers, name);
}

std::vector<int64_t> Call::integers(std::string_view name, size_t length, int64_t otherwise) const {
  const Attribute* found = find(name);
  std::vector<int64_t> values = found == nullptr ? std::vector<int64_t>() : found->integers;
  if (values.empty()) values.assign(length, otherwise);
  if (values.size() != length)
    throw UserError("the attribute '{}' has {} values, but needs {}", name, values.size(), length);
  for (const int64_t value : values) modest(value, name);
  return values;
}

int Call::axis(int rank, int64_t otherwise, std::string_view name) const {
  expect(rank > 0, "a tensor of rank 0 has no axis");
  return wrap_axis(integer(name, otherwise), rank);
}

std::string_view Call::choice(std::string_view name, const Names& choices) const {
  if (find(name) == nullptr) return choices.front();
  const std::string_view given = only(attribute(name).texts, name);
  if (std::ranges::count(choices, given) == 0)
    throw UserError("'{}' is not supported for the attribute '{}'", printable(given), name);
  return given;
}

DType Call::dtype(std::string_view name, DType otherwise) const {
  const int64_t type = integer(name, 0);
  return type == 0 ? otherwise : dtype_of(type);
}

const Subgraph& Call::graph(std::string_view name) const {
  const Attribute& found = attribute(name);
  if (found.graph == nullptr) throw UserError("the attribute '{}' is not a graph", name);
  return *found.graph;
}

void Call::ignore(const Names& names) const {
  for (const std::string_view name : names) find(name);
}

void Call::require_all_read() const {
  for (const auto& attribute : attributes_) {
    if (!read_attributes_.contains(attribute.first))
      throw UserError("the attribute '{}' is not supported", printable(attribute.first));
  }
  for (size_t position = 0; position < inputs_.size(); ++position) {
    if (!inputs_[position].is_absent() && !read_inputs_.contains(position))
      throw UserError("input {} is not supported", position);
  }
}

}  // namespace ingot::onnx
