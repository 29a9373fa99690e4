// One use of an operator. An input or attribute that its function never asks for is refused, so that none is
// silently ignored.
#pragma once

#include <set>

#include "compiler/frontends/onnx/evaluator.h"
#include "compiler/frontends/onnx/file/stored_tensors.h"

namespace ingot::onnx {

// A tensor, a sequence of a fixed length, or nothing.
struct Value {
  std::variant<std::monostate, Tensor, Tensors> content = {};
  int bits = 0;                          // Of a tensor of integers of under 8 bits, which are held in bytes.
  std::optional<Tensor> exponents = {};  // Of Exp's result.
  std::function<Tensor()> logarithm = {};  // Of a sum of those, with the digits that the sum rounds away.

  bool is_absent() const { return content.index() == 0; }
  Tensor tensor() const;
  const Tensors& sequence() const;
};
using Values = std::vector<Value>;
Values values_of(const Tensors& tensors);
Tensors tensors_of(const Values& values);

using BoundAttributes = std::map<std::string_view, const Attribute*>;

// What the nodes of one graph share.
class Environment {
 public:
  Environment() = default;
  Environment(const Environment&) = delete;
  Environment& operator=(const Environment&) = delete;
  virtual ~Environment() = default;

  virtual Builder& builder() = 0;
  virtual Evaluator& evaluator() = 0;
  virtual int64_t opset() const = 0;
  virtual Value load(const StoredTensor& stored) = 0;
  virtual Values run(const Subgraph& graph, const Values& arguments) = 0;  // It sees this graph's names.
};

class Call {
 public:
  Call(Environment& environment, const FileNode& node, Values inputs, BoundAttributes attributes)
      : environment_(environment),
        node_(node),
        inputs_(std::move(inputs)),
        attributes_(std::move(attributes)) {}

  Environment& environment() const { return environment_; }
  Builder& builder() const { return environment_.builder(); }
  int64_t opset() const { return environment_.opset(); }
  size_t input_count() const { return inputs_.size(); }
  size_t output_count() const { return node_.outputs.size(); }
  bool wants(size_t output) const { return output < output_count() && !node_.outputs[output].empty(); }

  // Inputs.

  bool has(size_t position) const;
  const Value& value(size_t position) const;
  Tensor tensor(size_t position, int lowest_rank = 0, int highest_rank = limits::rank) const;
  Tensor floats(size_t position, int lowest_rank = 0, int highest_rank = limits::rank) const;
  std::optional<Tensor> optional(size_t position) const;
  Tensors tensors(size_t first = 0) const;

  // Inputs as host numbers: of the type `index`, or float64.

  Exprs sizes(size_t position) const;
  Exprs reals(size_t position) const;
  Expr size(size_t position) const;
  Expr scalar(size_t position) const;  // Of any of the host's types.
  // Older opsets have it as an attribute.
  std::optional<Exprs> sizes(size_t position, std::string_view attribute) const;

  std::optional<Exprs> known(Tensor x) const { return environment_.evaluator().known(x); }
  // As `elementwise`, with an operand of one known element as a literal.
  Tensor pointwise(const Tensors& operands, const std::function<Expr(const Exprs&)>& function) const;

  // Attributes. One without a default is required.

  const Attribute* find(std::string_view name) const;
  const Attribute& attribute(std::string_view name) const;
  int64_t integer(std::string_view name, std::optional<int64_t> otherwise = {}) const;
  int64_t count(std::string_view name, std::optional<int64_t> otherwise = {}) const;  // It is positive.
  bool flag(std::string_view name, bool otherwise = false) const {
    return integer(name, otherwise ? 1 : 0) != 0;
  }
  double number(std::string_view name, double otherwise) const;
  // With `length` elements, which are `otherwise` if it is absent.
  std::vector<int64_t> integers(std::string_view name, size_t length, int64_t otherwise) const;
  int axis(int rank, int64_t otherwise, std::string_view name = "axis") const;
  std::string_view choice(std::string_view name, const Names& choices) const;  // The first is the default.
  DType dtype(std::string_view name, DType otherwise) const;
  const Subgraph& graph(std::string_view name) const;
  void ignore(const Names& names) const;  // These cannot change the result.

  void require_all_read() const;

 private:
  Environment& environment_;
  const FileNode& node_;
  Values inputs_;
  BoundAttributes attributes_;
  mutable std::set<size_t> read_inputs_;
  mutable std::set<std::string_view> read_attributes_;
};

}  // namespace ingot::onnx
