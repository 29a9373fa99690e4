// What operators do with complex numbers. Most follow from what they do with real ones.
#pragma once

#include "compiler/frontends/aten/registry.h"
#include "compiler/ops/signals/complex_numbers.h"

namespace ingot::aten {

// The function of `op` for a call that has something complex. `result` is the type of its first tensor.
Function complex_form(const Operator& op, std::optional<DType> result);

// A tensor or a number, real or complex, with parts of `type`.
ComplexParts complex_parts(Builder& builder, const Value& value, DType type);
ComplexParts complex_parts(const Call& call, std::string_view name);  // A real tensor becomes one of floats.
inline Value complex_value(const ComplexParts& parts) { return Complex{paired(parts)}; }

// For an elementwise function, by its name without overload. Null if there is none.
Function complex_formula(std::string_view name, std::optional<DType> result);

}  // namespace ingot::aten
