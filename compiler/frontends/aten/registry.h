// The table of ATen operators. Each is its schema and a function over the primitives:
//
//   registry.add("silu(Tensor self) -> Tensor", [](const Call& call) { return silu(call.tensor("self")); });
//
// Schemas are written as PyTorch prints them, without the "aten::". They give the arguments' names, order
// and defaults, which an exported file omits. Functions are pure. Aliasing is the importer's job:
//   - `Tensor(a) self` marks a view operator, whose function returns chains of views of `self`;
//   - `name_.overload` is derived from `name.overload`: its result is cast and written to the first argument;
//   - `name_copy.overload` is derived from the view `name.overload`, and `name.out` from its plain form;
//   - an operator registered with `Tensor(a!)` arguments returns their new values, in order.
#pragma once

#include <complex>
#include <functional>
#include <map>
#include <string>
#include <variant>

#include "compiler/graph/compose.h"

namespace ingot::aten {

// A complex tensor, as a real one whose last axis holds the two parts.
struct Complex {
  Tensor pairs;
};

// An argument or result. A Python number is an Expr of type `index`, float64 or boolean, constant or not.
// Devices, layouts and memory formats are strings ("cpu", "strided", "channels_last").
struct Value : std::variant<std::monostate, Tensor, Expr, DType, std::string, std::vector<Value>, Complex,
                            std::complex<double>> {
  using variant::variant;
  Value(const Tensors& tensors);  // NOLINT(google-explicit-constructor): several results, or a list.
  bool is_none() const { return index() == 0; }
  template <class T>
  const T* as() const {
    return std::get_if<T>(this);
  }
};

// One use of an operator, with defaults filled in. An argument of the wrong kind is a UserError.
class Call {
 public:
  Call(Builder& builder, std::map<std::string, Value, std::less<>> arguments)
      : builder_(builder), arguments_(std::move(arguments)) {}

  Builder& builder() const { return builder_; }
  const Value& operator[](std::string_view name) const;
  bool has(std::string_view name) const;  // The schema has it, and it is not None.

  Tensor tensor(std::string_view name) const;  // A number becomes a rank-0 tensor.
  std::optional<Tensor> optional_tensor(std::string_view name) const;
  Tensors tensors(std::string_view name) const;
  std::vector<std::optional<Tensor>> optional_tensors(std::string_view name) const;

  Expr scalar(std::string_view name) const;  // Any Python number.
  Expr size(std::string_view name) const;    // An integer, perhaps symbolic.
  Exprs sizes(std::string_view name) const;  // A list of them; one integer is a list of one.

  // These must be known at compile time; a symbolic one is fixed to the example's value by a guard.
  int64_t integer(std::string_view name) const;
  std::vector<int64_t> integers(std::string_view name) const;
  double real(std::string_view name) const;
  std::vector<double> reals(std::string_view name) const;
  bool flag(std::string_view name) const;

  const std::string& string(std::string_view name) const;
  DType dtype(std::string_view name) const;
  DType dtype_or(std::string_view name, DType otherwise) const;

  // A dimension of a tensor of `rank`, wrapped into [0, rank). Rank 0 accepts 0 and -1.
  int axis(std::string_view name, int rank) const;
  Axes axes(std::string_view name, int rank) const;

  // Gives an argument a new value besides the results, as batch norm does to its running statistics.
  using Writes = std::map<std::string, Tensor, std::less<>>;
  void write(std::string_view name, Tensor value) const { writes_[std::string(name)] = value; }
  const Writes& writes() const { return writes_; }

 private:
  Builder& builder_;
  std::map<std::string, Value, std::less<>> arguments_;
  mutable Writes writes_;
};

using Function = std::function<Value(const Call&)>;

struct Parameter {
  std::string name;
  std::optional<Value> default_value;
  bool holds_elements = false;  // A Tensor or Scalar, as against a size, an axis or an option.
  bool is_aliased = false;      // Tensor(a)
  bool is_written = false;      // Tensor(a!)
};

struct Operator {
  std::string name;  // "add.Tensor", "silu.default"
  std::vector<Parameter> parameters;
  Function function;

  std::string_view base_name() const { return std::string_view(name).substr(0, name.find('.')); }
};

class Registry {
 public:
  void add(std::string_view schema, Function function);
  void add(std::initializer_list<std::string_view> schemas, const Function& function);

  // Nothing if unsupported. Finds the derived forms too.
  std::optional<Operator> find(std::string_view name) const;
  std::vector<std::string> names() const;  // Without the derived forms.

 private:
  // Every run registers every operator and uses few, so a schema is parsed only when it is looked up.
  struct Entry {
    std::string schema;
    Function function;
  };

  std::optional<Operator> find_registered(std::string_view name) const;
  std::optional<Operator> derive_in_place(std::string_view base, std::string_view overload) const;
  std::optional<Operator> derive_copy(std::string_view base, std::string_view overload) const;
  std::optional<Operator> derive_out(std::string_view base, std::string_view overload) const;

  std::map<std::string, Entry, std::less<>> entries_;
};

// All operators: see families.h.
const Registry& registry();

}  // namespace ingot::aten
