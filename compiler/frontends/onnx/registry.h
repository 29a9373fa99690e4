// The table of ONNX operators. Each file in operators/ adds one family.
#pragma once

#include "compiler/frontends/onnx/call.h"
#include "compiler/graph/compose.h"
#include "compiler/graph/requirements.h"
#include "compiler/ops/checks.h"
#include "compiler/ops/formulas.h"
#include "compiler/ops/subscripts.h"
#include "compiler/ops/tensors.h"
#include "compiler/support/error.h"

namespace ingot::onnx {

class Registry {
 public:
  using Operator = std::function<Values(const Call&)>;

  // `function` gives a Tensor, Tensors, a Value or Values.
  template <class Function>
  void add(std::string_view name, Function function) {
    operators_.emplace(name, [function](const Call& call) { return as_values(function(call)); });
  }

  const std::map<std::string_view, Operator>& all() const { return operators_; }

 private:
  static Values as_values(Tensor tensor) { return {Value{tensor}}; }
  static Values as_values(const Tensors& tensors) { return values_of(tensors); }
  static Values as_values(const Value& value) { return {value}; }
  static Values as_values(Values values) { return values; }

  std::map<std::string_view, Operator> operators_;
};

const Registry& registry();

void add_attention(Registry& registry);
void add_control_flow(Registry& registry);
void add_creation(Registry& registry);
void add_elementwise(Registry& registry);
void add_images(Registry& registry);
void add_indexing(Registry& registry);
void add_normalisation(Registry& registry);
void add_products(Registry& registry);
void add_quantisation(Registry& registry);
void add_recurrent(Registry& registry);
void add_reductions(Registry& registry);
void add_resize(Registry& registry);
void add_sequences(Registry& registry);
void add_shapes(Registry& registry);
void add_signals(Registry& registry);
void add_windows(Registry& registry);

}  // namespace ingot::onnx
