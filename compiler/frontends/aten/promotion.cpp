// Eager's type promotion, and elementwise operations that follow it.
#include "compiler/frontends/aten/promotion.h"

#include <array>

#include "compiler/support/error.h"

namespace ingot::aten {
namespace {

int category(DType type) {
  if (is_float(type)) return 2;
  return is_integer(type) ? 1 : 0;
}

bool is_wide_unsigned(DType type) { return is_unsigned(type) && type != DType::u8; }

DType default_type_of(Expr number) {
  if (is_float(number.dtype())) return DType::f32;
  return is_integer(number.dtype()) ? DType::i64 : DType::boolean;
}

Expr number_in(const Value& value) {
  const Expr* number = value.as<Expr>();
  if (number == nullptr) throw UserError("an operand is neither a tensor nor a number");
  return *number;
}

}  // namespace

DType promote_types(DType a, DType b) {
  if (a == b) return a;
  if (!is_float(a) && !is_float(b) && (is_wide_unsigned(a) || is_wide_unsigned(b))) {
    throw UserError("{} and {} have no common type", name_of(a), name_of(b));
  }
  if (category(a) != category(b)) return category(a) > category(b) ? a : b;
  if (byte_size(a) != byte_size(b)) return byte_size(a) > byte_size(b) ? a : b;
  return is_float(a) ? DType::f32 : DType::i16;  // float16 with bfloat16, or uint8 with int8.
}

DType result_type(const Values& operands) {
  // Tensors with axes, rank-0 tensors, numbers. A later tier counts only if it is of a higher category.
  std::array<std::optional<DType>, 3> tiers;
  for (const Value& operand : operands) {
    if (operand.is_none()) continue;
    const Tensor* tensor = operand.as<Tensor>();
    const DType type = tensor != nullptr ? tensor->dtype() : default_type_of(number_in(operand));
    std::optional<DType>& tier = tensor == nullptr ? tiers[2] : tiers.at(tensor->rank() == 0 ? 1 : 0);
    tier = promote_types(tier.value_or(type), type);
  }
  DType result = DType::boolean;
  for (const std::optional<DType>& tier : tiers) {
    if (tier && category(*tier) > category(result)) result = *tier;
  }
  return result;
}

DType float_type(DType type) { return is_float(type) ? type : DType::f32; }

DType sum_type(DType type) { return is_float(type) ? type : DType::i64; }

Tensor as_tensor(Builder& builder, const Value& value, DType type) {
  if (const Tensor* tensor = value.as<Tensor>()) return cast(*tensor, type);
  return full(builder, {}, cast(number_in(value), type));
}

Tensor pointwise(Builder& builder, const Values& operands, DType type,
                 const std::function<Expr(const Exprs&)>& function) {
  Tensors tensors;
  for (const Value& operand : operands) {
    if (const Tensor* tensor = operand.as<Tensor>()) tensors.push_back(*tensor);
  }
  const auto element = [&](const Exprs& loaded) {
    Exprs arguments;
    auto next = loaded.begin();
    for (const Value& operand : operands) {
      const Tensor* tensor = operand.as<Tensor>();
      Expr argument = tensor != nullptr ? *next++ : number_in(operand);
      if (tensor != nullptr && tensor->rank() > 0) argument = cast(argument, type);
      arguments.push_back(cast(argument, compute_type(type)));
    }
    const Expr result = function(arguments);
    return result.dtype() == DType::boolean ? result : cast(result, type);
  };
  return tensors.empty() ? full(builder, {}, element({})) : elementwise(tensors, element);
}

}  // namespace ingot::aten
